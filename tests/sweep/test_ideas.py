"""The manual's idea as a whole sweep, with a gradient search and a head whose fault passes."""

import os
import re
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from cdfsl_bench import Classifier, evaluate
from cdfsl_bench.store.database import Database
from tests.fewshot.synthetic import save_tinted
from tests.manual import example
from tests.sweep.running import TAU, driving, signatures, stored_trials, write_sweep

NAME = "葉の比較 Größe"
CODE, SWEEP = example("idea.py"), example("idea.yaml")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tiny_model, tiny_cnn):
    """First with a fault in every trial, and then without it on one core."""
    folder, sections = tmp_path_factory.mktemp("ideas"), YAML(typ="safe").load(SWEEP)
    (folder / "idea.py").write_text(CODE)
    del sections["backbone"]
    sections["source"] |= {"images_per_class": 3}
    sections["methods"]["resnet"] |= {"checkpoint": tiny_cnn, "image_size": 32}
    for method in sections["methods"].values():
        method["head"] = "prototype"
    search = {"sampler": "gradient", "selection": "held-out-classes", "images_per_class": 20, "episodes": 50}
    search["space"] = TAU | {"features": ["last", "multi-block"]}
    method = {"head": "plugins:fragile", "trained": False}
    sections["methods"]["noise"]["trained"] = True
    file = write_sweep(folder, tiny_model, name=NAME, method=method, search=search, **sections)
    work, found = folder / "work", {}
    (folder / "fault").touch()
    with driving(work, file) as driver:
        found |= {"first": driver.finish(1), "complaint": driver.err, "failed": stored_trials(Database(work))}
    (folder / "fault").unlink()
    (folder / "head.log").unlink()
    with driving(work, file, before=["taskset", "-c", str(min(os.sched_getaffinity(0)))]) as driver:
        found |= {"records": driver.finish(), "trials": stored_trials(Database(work))}
    return SimpleNamespace(folder=folder, work=work, **found)


def rows(records):
    return {each["method"]: each for each in records if each["dataset"] == "digits"}


def test_a_passing_fault_keeps_the_baselines_and_a_rerun_repeats_the_trials_under_their_numbers(runs):
    assert {"pretrained", "paper", "learned-metric", "resnet"} <= rows(
        runs.first
    ).keys() and "tuned" not in rows(runs.first)
    assert re.search(r'"plugins:fragile" failed: OSError: not now \(.*plugins.py, line \d+\)', runs.complaint)
    assert {each.state for each in runs.failed} == {"failed"}
    assert [(each.id, each.number, "complete") for each in runs.failed] == [
        (each.id, each.number, each.state) for each in runs.trials
    ]


def test_one_core_means_one_worker(runs):
    assert len({each[0] for each in signatures(runs.folder, "head")}) == 1
    assert {each[-1] for each in signatures(runs.folder, "head")} == {"1.0"}


def test_a_cnn_and_a_hook_at_three_values_are_paired_with_the_baselines(runs):
    found = rows(runs.records)
    hooked = [found[f"noise (hook.share={share})"] for share in (0.1, 0.3, 0.5)]
    assert len({each["episodes_hash"] for each in found.values()}) == 1
    assert [(each["seeds"], each["options"]["hook"]["share"]) for each in hooked] == [
        (2, 0.1),
        (2, 0.3),
        (2, 0.5),
    ]
    assert found["resnet"]["options"]["image_size"] == 32
    assert found["resnet"]["delta"] == pytest.approx(
        found["resnet"]["accuracy"] - found["source-baseline"]["accuracy"]
    )


def test_the_fit_is_a_trial_with_its_loss_curve_and_a_tau_for_each_head(runs):
    [fit] = [each for each in runs.trials if each.curve]
    assert sum(fit.curve[-5:]) < sum(fit.curve[:5]) and len(set(fit.params["tau.0"])) == 4
    assert all(0 <= tau <= 2 for block in range(3) for tau in fit.params[f"tau.{block}"])
    assert rows(runs.records)["tuned+metric"]["selection"] == "held-out-classes"


def test_the_unlabelled_row_stands_under_its_own_heading_and_has_no_labels(runs):
    row = rows(runs.records)["unlabelled-metric"]
    assert row["ranked_among"] == "inductive, with unlabelled target images"
    assert (row["uses_target_labels"], row["labels"], row["selection"]) == (False, None, None)
    options = {"workdir": runs.work, "quiet": True, "episodes": 50}
    again = evaluate("digits", from_sweep=f"{NAME}:unlabelled-metric", **options)
    assert (again["pool"], again["accuracy"]) == ("report-classes", row["accuracy"])


@pytest.mark.parametrize("name", ["tuned+metric", "unlabelled-metric", "noise (hook.share=0.3)"])
def test_a_row_holds_when_it_is_computed_again_elsewhere(runs, name):
    seed = {"training_seed": 1} if "hook" in name else {}
    again = evaluate(
        "digits",
        from_sweep=f"{NAME}:{name}",
        pool="report-classes",
        episodes=50,
        recompute=True,
        workdir=runs.work,
        quiet=True,
        **seed,
    )
    assert again["holds"] and again["accuracy"] == pytest.approx(again["stored"], abs=0.03)


def test_a_metric_goes_on_to_other_data_and_into_a_classifier(runs, tmp_path):
    photos, row = save_tinted(tmp_path / "photos", dict.fromkeys("ab", 8)), f"{NAME}:learned-metric"
    options = {"from_sweep": row, "workdir": runs.work, "quiet": True, "episodes": 10}
    assert evaluate(photos, ways=2, shots=2, queries=2, **options)["selection"] == "other-data"
    again = evaluate("digits", **options)
    assert (again["selection"], again["pool"]) == ("held-out-classes", "report-classes")
    options["from_sweep"] = "evaluate:learned-metric"
    # Another seed reports on some of the classes that were searched.
    other = evaluate("digits", seed=1, pool="report-classes", ways=2, **options)
    assert other["selection"] == "held-out-classes"
    fitted = Classifier.fit(photos, from_sweep=row, workdir=runs.work)
    fitted.save(tmp_path / "classifier")
    predictions = Classifier.load(tmp_path / "classifier").predict(photos)
    assert predictions == fitted.predict(photos) and [each.nearest for each in predictions] == sorted(
        str(each.relative_to(photos)) for each in photos.glob("*/*")
    )

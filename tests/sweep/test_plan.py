import json
import shutil

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.sweep.planning.plan import training_jobs
from tests.sweep.running import TAU, write_sweep

SOURCE = {"data": "glyphs", "epochs": 1}


def make_folder(folder, seed, per_class=12):
    random = np.random.default_rng(seed)
    for label in "abcde":
        (folder / label).mkdir(parents=True)
        for number in range(per_class):
            Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(folder / label / f"{number}.png")
    return str(folder)


def seen_by(study):
    return {digest for pool in study.pools + study.fresh for digest in pool.images.digests}


@pytest.mark.parametrize("rule", ["held-out-images", "leave-one-domain-out", "source-validation"])
def test_search_and_report_pools_share_no_image(plan_of, tmp_path, rule):
    other = make_folder(tmp_path / "noise", 0, per_class=40)
    search = {"space": TAU, "selection": rule, "images_per_class": 10, "finalists": 2}
    plan = plan_of(source=SOURCE, targets=["digits", other], search=search)
    assert len(plan.studies) == (1 if rule == "source-validation" else 2)
    for study in plan.studies:
        reported = {digest for column in plan.columns_of(study) for digest in column.pool.digests}
        assert reported and seen_by(study) and not reported & seen_by(study)
        assert not set(study.pools[0].images.digests) & set(study.fresh[0].images.digests)
    assert len(plan.columns[0].pool) == (901 if rule == "held-out-images" else 1797)


def test_the_baselines_are_those_of_the_design(plan_of):
    plan = plan_of(source=SOURCE, methods={"mine": {"abandonment": 0.5, "head": "tim"}})
    assert {row.name: options_of(row.methods[0]) for row in plan.rows.fixed_rows()} == {
        "pretrained": {},
        "source-baseline": {"abandonment": 0, "epochs": 1},
        "target-baseline": {"head": "logistic"},
        "paper": {"abandonment": 0.8, "epochs": 1, "tau": {0: 0.3, 1: 0.3}},
        "multi-block": {"features": "multi-block", "head": "lda"},
        "mine": {"abandonment": 0.5, "epochs": 1, "head": "tim"},
    }
    assert [(column.entry.dataset, column.entry.role) for column in plan.columns] == [
        ("digits", "target"),
        ("glyphs", "source"),
    ]


def test_there_is_one_training_job_for_each_p_and_seed(plan_of):
    plan = plan_of(source=SOURCE | {"seeds": [0, 1]}, search={"space": TAU | {"abandonment": [0, 0.2, 0.8]}})
    jobs = training_jobs(
        plan.searched_methods() + [cell.method for cell in plan.fixed_evaluations()]
    ).values()
    assert sorted((job.training.abandonment, job.training.seed) for job in jobs) == [
        (p, seed) for p in (0, 0.2, 0.8) for seed in (0, 1)
    ]


def test_a_run_is_known_by_content(plan_of, tmp_path):
    def key(*settings, folder="a"):
        protocol = {"shots": 1, "queries": 2}
        return plan_of(*settings, targets=[f"{folder}/set"], protocol=protocol, search={"space": TAU}).key

    shutil.copytree(make_folder(tmp_path / "a" / "set", 0), tmp_path / "b" / "set")
    same = [
        key(),
        key(folder="b"),
        key("search.trials=99"),
        key("resources.cpus_per_trial=2"),
        key("protocol.ways=5"),
    ]
    other = [
        key("protocol.seed=1"),
        key("search.space.tau.high=3"),
        key("method.head=cosine"),
        key("search.sampler=tpe"),
    ]
    assert len(set(same)) == 1
    assert len({*same, *other}) == 1 + len(other)


def test_editing_a_plug_in_makes_new_results_for_its_rows_alone(plan_of, tmp_path):
    def keys(source):
        (tmp_path / "edited.py").write_text(source)
        return {
            cell.entry.name: cell.key
            for cell in plan_of(methods={"mine": {"head": "edited:head"}}).fixed_evaluations()
        }

    before, after = keys("def head(support, query): return 1"), keys("def head(support, query): return 2")
    assert [name for name in before if before[name] != after[name]] == ["mine"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"method": {"tau": {3: 0}}}, "the model has 3 blocks. Use 0 to 2."),
        ({"search": {"space": {"tau": {"blocks": [7], "low": 0, "high": 1}}}}, "names block 7"),
        ({"targets": ["nowhere"]}, "nowhere"),
        ({"targets": ["digits", {"data": "glyphs", "name": "digits"}]}, "two data sets are named"),
        ({"protocol": {"queries": 90}, "search": {"space": TAU}}, "Lower protocol.queries to 82"),
        ({"search": {"space": TAU, "selection": "leave-one-domain-out"}}, "Add a target, or use"),
        ({"search": {"space": TAU, "selection": "source-validation"}}, "`val` split"),
        ({"search": {"space": TAU, "finalists": 3}}, "Lower search.images_per_class"),
        ({"search": {"space": TAU, "sampler": "grid"}}, "a grid needs a list or a step"),
        ({"search": {"space": {"discard_ratio": [0, 0.5]}}}, "cannot change the score"),
        ({"search": {"space": {"abandonment": [0, 0.5]}}}, "Add a `source`"),
        ({"search": {"space": {"head": ["prototype", "tim"]}}}, "mixes inductive and transductive"),
        (
            {"source": "glyphs", "targets": [{"data": "glyphs", "split": "train", "name": "letters"}]},
            "the training on glyphs saw them",
        ),
        ({"methods": {"mine": {"head": "missing:head"}}}, 'methods.mine: cannot load "missing:head"'),
    ],
)
def test_what_cannot_work_is_refused_while_planning(plan_of, sections, message):
    with pytest.raises(InputError) as refusal:
        plan_of(**sections)
    assert message in str(refusal.value)


def test_a_dry_run_lists_the_jobs_and_stores_no_run(cli, tmp_path, tiny_model):
    file = write_sweep(tmp_path, tiny_model, source=SOURCE, search={"space": TAU, "trials": 7})
    assert (
        cli(
            "evaluate",
            "digits",
            "--model",
            tiny_model,
            "--image-size",
            16,
            "--precision",
            "fp32",
            "--pool",
            "report",
            "--episodes",
            50,
        )[0]
        == 0
    )
    status, out, _ = cli("sweep", file, "--dry-run", "--json")
    items = {item["name"].partition(" (")[0]: (item["count"], item["cached"]) for item in json.loads(out)}
    assert status == 0
    assert items == {
        "train p=0 seed=0": (1, 0),
        "train p=0.8 seed=0": (1, 0),
        "search digits, and its winner": (7, 0),
        "evaluate pretrained": (2, 1),
        "evaluate source-baseline": (2, 0),
        "evaluate target-baseline": (2, 0),
        "evaluate paper": (2, 0),
        "evaluate multi-block": (2, 0),
        "evaluate unlabelled-metric": (1, 0),
        "evaluate learned-metric": (1, 0),
    }
    assert "About 0:00:" in cli("sweep", file, "--dry-run")[1]
    assert 'no sweep is named "small"' in cli("results", "small")[2]

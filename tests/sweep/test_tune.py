"""Whole sweeps under Tune: ASHA, killed drivers, TensorBoard, users' callbacks and jobs that hang."""

import json
import shutil
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cdfsl_bench.api.stored import find_row
from cdfsl_bench.cache import Workdir
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import list_trainings
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.meaningless import CHANCE, write_classes
from tests.servers import wait_for
from tests.sweep.running import TAU, driving, stored_trials, sweep, write_sweep

EPOCHS, TRAININGS, TRIALS = 9, 8, 22
SPACE = TAU | {
    "abandonment": {"low": 0, "high": 0.9},
    "backbone_lr": {"low": 1e-5, "high": 1, "log": True},
    "hook.share": {"low": 0, "high": 0.5},
}
SEARCH = {
    "sampler": "tpe",
    "trials": TRIALS,
    "trainings": TRAININGS,
    "scheduler": "asha",
    "episodes": 100,
    "space": SPACE,
}
SOURCE = {"data": "glyphs", "epochs": EPOCHS, "images_per_class": 8, "batch_size": 48, "backbone_lr": 1e-5}
HOOK = {"hook": {"use": "plugins:Noise", "share": 0.0}}

LOGGERS = """
import json
from pathlib import Path

from ray import tune


class Lines(tune.Callback):
    def __init__(self, file):
        self.file = Path(__file__).with_name(file)

    def on_trial_result(self, iteration, trials, trial, result, **info):
        with self.file.open("a") as lines:
            print(json.dumps(result | {"trial": str(trial)}), file=lines)


class Faulty(tune.Callback):
    def on_trial_complete(self, iteration, trials, trial, **info):
        raise KeyError("no such run")
"""


def stored_trainings(database):
    with database.read() as session:
        return list_trainings(session, 1)


def searched_trainings(database):
    return [row for row in stored_trainings(database) if row.studies]


def tuned(records):
    return next(each for each in records if (each["method"], each["role"]) == ("tuned", "target"))


@pytest.fixture(scope="module")
def killed(tmp_path_factory, tiny_model):
    """A search under ASHA whose driver is killed in a training, then in a trial, and then ends."""
    folder = tmp_path_factory.mktemp("asha")
    (folder / "loggers.py").write_text(LOGGERS)
    callbacks = [{"use": "loggers:Lines", "file": "results.jsonl"}, "ray.tune.logger:JsonLoggerCallback"]
    method = HOOK | {"head": "plugins:slow"}
    file = write_sweep(folder, tiny_model, source=SOURCE, method=method, search=SEARCH, callbacks=callbacks)
    work, database, before = folder / "work", Database(folder / "work"), []

    def in_a_training():
        return any(row.state == "running" and 2 <= len(row.figures) < 7 for row in stored_trainings(database))

    def in_a_trial():
        return sum(row.state == "complete" for row in stored_trials(database)) >= 6

    for moment in (in_a_training, in_a_trial):
        with driving(work, file) as driver:
            wait_for(moment, 300)
            driver.process.kill()
            wait_for(lambda: not driver.survivors(), 90)
        before.append((stored_trainings(database), stored_trials(database)))
    records, err = sweep(work, file)
    lines = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    return SimpleNamespace(
        file=file, work=work, database=database, before=before, records=records, err=err, lines=lines
    )


def test_a_rerun_keeps_to_trials_and_trainings(killed):
    trials, trainings = stored_trials(killed.database), searched_trainings(killed.database)
    assert [row.number for row in trials] == list(range(TRIALS))
    assert len(trainings) == TRAININGS and {row.training for row in trials} <= {
        row.weights_key for row in trainings
    }
    states = {row.weights_key: row.state for row in trainings}
    assert {(row.state, states[row.training] == "complete") for row in trials} == {
        ("complete", True),
        ("pruned", False),
    }
    assert tuned(killed.records)["options"]["hook"]["use"] == "plugins:Noise"


def test_a_rerun_loses_no_finished_epoch_or_trial_and_repeats_none(killed):
    trainings, trials = stored_trainings(killed.database), stored_trials(killed.database)
    for earlier_trainings, earlier_trials in killed.before:
        assert any(row.state == "running" for row in [*earlier_trainings, *earlier_trials])
        for earlier, row in zip(earlier_trainings, trainings, strict=False):
            assert row.figures[: len(earlier.figures)] == earlier.figures
        for earlier, row in zip(earlier_trials, trials, strict=False):
            assert row.params == earlier.params
            assert earlier.state == "running" or (row.state, row.seconds) == (earlier.state, earlier.seconds)
    for row in trainings:
        assert [each["epoch"] for each in row.figures] == list(range(1, len(row.figures) + 1))
    steps = [
        (each["trial"], each.get("epoch")) for each in killed.lines if "epoch" in each or "score" in each
    ]
    assert len(steps) == len(set(steps))


def test_asha_spends_at_most_sixty_percent_of_the_epochs(killed):
    trainings = searched_trainings(killed.database)
    assert sum(len(row.figures) for row in trainings) <= 0.6 * EPOCHS * TRAININGS
    ruinous = [row.state for row in trainings if row.settings["backbone_lr"] > 0.03]
    assert ruinous and "complete" not in ruinous


def test_tensorboard_reads_every_training_and_trial(killed):
    def scalars(folder, tag):
        return [
            (each.step, pytest.approx(each.value))
            for each in EventAccumulator(str(folder)).Reload().Scalars(tag)
        ]

    runs = killed.work / "tensorboard" / "small@1"
    for row in stored_trainings(killed.database):
        if row.figures:
            [folder] = runs.glob(f"trainings/*{row.weights_key[:6]}")
            assert [(each["epoch"], each["loss"]) for each in row.figures] == scalars(folder, "loss")
            assert [(each["epoch"], each["accuracy"]["digits"]) for each in row.figures] == scalars(
                folder, "accuracy/digits"
            )
    for row in stored_trials(killed.database):
        folder = runs / "digits" / f"trial-{row.number}"
        assert EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams")
        assert row.score is None or [(row.number, row.score)] == scalars(folder, "score")
        # One run's list of columns would stand for all.
        assert "_hparams_/experiment" not in EventAccumulator(str(folder)).Reload().PluginTagToContent(
            "hparams"
        )


def test_a_users_callback_hears_the_names_settings_and_figures(killed):
    heard = {each["trial"]: each for each in killed.lines}
    last = [row for row in stored_trials(killed.database) if row.score is not None][-1]
    result = heard[f"digits trial {last.number}"]
    assert result["score"] == last.score and last.params.items() <= result["config"].items()
    assert any(
        {"epoch", "loss", "accuracy/digits"} <= heard[row.name].keys()
        for row in stored_trainings(killed.database)
        if row.name in heard
    )
    assert list((killed.work / "tune" / "small@1").glob("*/result.json"))


def test_the_winners_file_states_the_searched_training(killed, cli, tmp_path):
    cli("results", "small", "--winner", tmp_path, "--workdir", killed.work)
    shutil.copy(killed.file.with_name("plugins.py"), tmp_path)
    plan = Plan(read_sweep(next(tmp_path.glob("*.yaml"))), Workdir(killed.work))
    with killed.database.read() as session:
        assert find_row(session, "small", None).method.key == plan.rows.named_rows()[0].methods[0].key


@pytest.mark.long
def test_the_winner_under_asha_is_within_the_interval_of_the_full_search(killed, tmp_path):
    full = tuned(
        sweep(tmp_path / "work", killed.file, "--set", "search.scheduler=null", "--set", "callbacks=[]")[0]
    )
    trainings = searched_trainings(Database(tmp_path / "work"))
    spent = sum(len(row.figures) for row in searched_trainings(killed.database))
    print(
        f"{spent} of {sum(len(row.figures) for row in trainings)} epochs;",
        tuned(killed.records)["accuracy"],
        full,
    )
    assert len(trainings) == TRAININGS and "stopped" not in {row.state for row in trainings}
    assert abs(tuned(killed.records)["accuracy"] - full["accuracy"]) <= full["ci_data"]


@pytest.mark.long
def test_the_same_search_on_shuffled_labels_wins_nothing(tmp_path, tiny_model):
    target = write_classes(tmp_path / "shuffled", 0, 80)
    file = write_sweep(tmp_path, tiny_model, source=SOURCE, method=HOOK, search=SEARCH, targets=[str(target)])
    winner = tuned(sweep(tmp_path / "work", file, "--set", "protocol.episodes=1000")[0])
    print(winner)
    assert winner["delta"] <= winner["delta_ci"] and winner["accuracy"] - CHANCE <= winner["ci_data"]


@pytest.mark.long
def test_jobs_that_hang_fail_by_name_while_the_rest_goes_on_and_a_rerun_repeats_them(tmp_path, tiny_model):
    work, space = tmp_path / "work", {"head": ["prototype", "plugins:stuck_head"]}
    file = write_sweep(
        tmp_path,
        tiny_model,
        source=SOURCE | {"epochs": 1},
        methods={"mine": {"hook": "plugins:stuck_hook"}},
        search={"sampler": "grid", "episodes": 20, "space": space},
        resources={"timeout_minutes": 0.25},
    )
    (tmp_path / "hang").touch()
    records, err = sweep(work, file, status=1)
    [training] = [row for row in stored_trainings(Database(work)) if row.state == "failed"]
    for name in (training.name, "digits trial 1"):
        assert f"{name} failed: it showed no progress for 0.25 minutes" in err
    assert {"paper", "tuned"} <= {each["method"] for each in records} and "mine" not in {
        each["method"] for each in records
    }
    (tmp_path / "hang").unlink()
    assert "mine" in {each["method"] for each in sweep(work, file)[0]}
    assert [row.state for row in stored_trials(Database(work))] == ["complete"] * 2


@pytest.mark.long
def test_a_callback_that_fails_is_named_and_costs_no_result(tmp_path, tiny_model):
    (tmp_path / "loggers.py").write_text(LOGGERS)
    records, err = sweep(
        tmp_path / "work", write_sweep(tmp_path, tiny_model, callbacks="loggers:Faulty"), status=1
    )
    assert '"loggers:Faulty" failed: KeyError' in err and "loggers.py, line" in err and len(records) == 4


def test_what_is_no_callback_is_refused(tmp_path, tiny_model, cli):
    status, _, err = cli("sweep", write_sweep(tmp_path, tiny_model, callbacks="plugins:slow"), "--dry-run")
    assert status == 2 and "must be a subclass of ray.tune.Callback" in err

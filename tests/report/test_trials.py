"""`trials`, `load_trials` and `load_study`, read back with Optuna's own functions."""

import csv
import io
import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sqlalchemy import make_url

from cdfsl_bench import InputError, load_study, load_trials
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import list_trainings, open_run, save_trial
from tests.stored import MODELS, store_faithfulness, store_open_search, store_sweep

SMALL = {"studies": ["eurosat"], "trainings": 4, "trials": 6, "epochs": 3}


@pytest.fixture
def store(workdir):
    return Database(workdir.root)


def change_trial(store, sweep, number, study="eurosat", **columns):
    store.write(lambda session: save_trial(session, sweep.id, study, number, **columns))


@pytest.mark.parametrize("evaluator", ["PedAnovaImportanceEvaluator", "FanovaImportanceEvaluator"])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_optuna_finds_the_rate_that_matters_on_its_log_scale(store, workdir, evaluator):
    store_open_search(store, studies=["eurosat"], trainings=80, trials=80, epochs=2)
    study = load_study("open", workdir=workdir.root)
    options = {"seed": 0, "n_trees": 8} if evaluator.startswith("Fanova") else {}
    found = optuna.importance.get_param_importances(
        study, evaluator=getattr(optuna.importance, evaluator)(**options)
    )
    assert found.pop("backbone_lr") > 3 * max(found.values())
    assert 3e-8 < study.best_params["backbone_lr"] < 3e-7


def test_a_study_has_the_space_states_times_and_curves_of_its_trials(store, workdir):
    sweep = store_open_search(store, trials=8)
    change_trial(store, sweep, 4, "isic", state="running", score=None)
    change_trial(store, sweep, 5, "isic", state="failed", score=None, error="out of memory")
    study = load_study("open", "isic", workdir=workdir.root)
    first, stopped = study.trials[:2]
    assert first.distributions == {
        "backbone_lr": FloatDistribution(1e-8, 1e-2, log=True),
        "abandonment": FloatDistribution(0, 0.9),
        "batch_size": IntDistribution(16, 256, log=True),
        "model": CategoricalDistribution(MODELS),
        "hook.patches": IntDistribution(2, 8, step=2),
        "head": CategoricalDistribution(["prototype", "{use: idea:head, shrink: 0.25}"]),
        "mask_cls_from": CategoricalDistribution([None, 9]),
        "tau.0+1": FloatDistribution(0, 0.9, step=0.3),
        "tau.11": FloatDistribution(0, 0.9, step=0.3),
    }
    assert [each.state.name for each in study.trials[:6]] == [
        *("COMPLETE", "PRUNED", "COMPLETE", "PRUNED", "RUNNING", "FAIL")
    ]
    with store.read() as session:
        figures = list_trainings(session, sweep.id)[1].figures
    assert stopped.intermediate_values == {
        1: figures[0]["accuracy"]["isic"],
        2: figures[1]["accuracy"]["isic"],
    }
    assert stopped.value is None
    assert stopped.user_attrs == {
        "name": "isic trial 1",
        "winner": False,
        "training": "training 1",
        "error": "its training was stopped.",
    }
    record = load_trials("open", workdir=workdir.root)[8]
    assert (first.value, first.duration.total_seconds()) == (record["score"], 2.5)
    created = datetime.fromisoformat(record["created"])
    assert first.datetime_start.timestamp() == pytest.approx(created.timestamp(), abs=0.01)


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_released_store_gives_its_trials_and_its_study(tmp_path, version):
    shutil.copy(Path(__file__).parents[1] / "formats" / version / "results.db", tmp_path)
    records, study = load_trials("demo", workdir=tmp_path), load_study("demo", workdir=tmp_path)
    assert [each.value for each in study.trials] == [each["score"] for each in records]
    assert [each["number"] for each in records if each["winner"]] == [study.best_trial.number]
    if version == "2":
        # Its second trial fitted a temperature for each head: 1.91, 2.19, 1.92 and 0.39 in block 2.
        assert study.trials[1].params["tau.2"] == records[1]["params_tau.2"] == pytest.approx(1.6025)
        assert study.trials[1].user_attrs["tau.2.head3"] == 0.39
        assert [each["params_tau.2.head3"] for each in records] == [None, 0.39]


@pytest.mark.parametrize("server", [None, "postgres"])
def test_json_and_csv_hold_the_same_flat_records_and_text_stays_text(cli, workdir, server, request):
    url = server and request.getfixturevalue(server).new_database()
    store_open_search(Database(workdir.root, url), **SMALL | {"studies": ["=잎()"]})
    command = ["trials", "open", *(["--db", url] if url else [])]
    records = json.loads(cli(*command, "--format", "json")[1])
    assert records == load_trials("open", workdir=workdir.root, db=url)
    assert not any(isinstance(value, list | dict) for record in records for value in record.values())
    rows = list(csv.DictReader(io.StringIO(cli(*command, "--format", "csv")[1])))
    assert [float(row["params_backbone_lr"]) for row in rows] == [
        each["params_backbone_lr"] for each in records
    ]
    assert list(rows[0]) == list(records[0]) and rows[0]["study"] == "'=잎()"


def test_the_table_marks_the_winner(cli, store):
    store_sweep(store, targets=["eurosat"], shots=[1], episodes=10, source=None)
    best = max(json.loads(cli("trials", "--format", "json")[1]), key=lambda each: each["score"] or 0)
    assert f"{best['number']} winner {best['score']:.2f} tau:" in " ".join(cli("trials")[1].split())


def test_mistakes_name_their_cause_and_the_way_out(cli, store, workdir, tmp_path):
    sweep = store_open_search(store, trials=2)
    store_faithfulness(store)
    (tmp_path / "notes.txt").write_text("mine, and no database")
    for arguments, cause in {
        ("opne",): 'Did you mean "open"?',
        ("rollout",): "has no search",
        ("open", "--format", "cvs"): 'Did you mean "csv"?',
        ("open", "--optuna", "optuna.db"): "--optuna is not a SQLAlchemy URL",
        ("open", "--optuna", "sqlite://"): "names no file",
        ("open", "--optuna", f"sqlite:///{tmp_path}/absent/optuna.db"): "unable to open",
        ("open", "--optuna", f"sqlite:///{tmp_path}/notes.txt"): "not a database",
    }.items():
        status, output, error = cli("trials", *arguments)
        assert (status, output) == (2, "") and cause in error
    change_trial(store, sweep, 0, params={"backbone_lr": 0.5})
    for study, cause in {
        None: "eurosat, isic",
        "isci": 'Did you mean "isic"',
        "eurosat": "does not fit",
    }.items():
        with pytest.raises(InputError, match=cause):
            load_study("open", study, workdir=workdir.root)


def test_a_search_that_has_not_begun_has_no_records(cli, store):
    store.write(
        lambda session: open_run(session, "new", "key", spec={"search": {"trials": 3}}, status="running")
    )
    outputs = [cli("trials", "new", "--format", format)[:2] for format in ("json", "csv", "table")]
    assert outputs == [(0, "[]\n"), (0, ""), (0, "No trials yet.\n")]


@pytest.mark.parametrize("server", [None, "postgres"])
def test_a_copy_in_our_own_database_is_made_once_and_follows_the_sweep(cli, workdir, server, request):
    url = request.getfixturevalue(server).new_database() if server else f"sqlite:///{workdir.root}/results.db"
    store = Database(workdir.root, url)
    sweep = store_open_search(store, **SMALL)
    storage = url.replace("postgresql:", "postgresql+psycopg:")

    def copy():
        status, _, said = cli("trials", "open", "--db", url, "--optuna", url)
        assert status == 0, said
        ours = load_study("open", workdir=workdir.root, db=url).trials
        theirs = optuna.load_study(study_name="open@1/eurosat", storage=storage).trials
        for one, other in zip(ours, theirs, strict=True):
            for name in (
                "state",
                "value",
                "params",
                "distributions",
                "intermediate_values",
                "datetime_start",
            ):
                assert getattr(one, name) == getattr(other, name)
        return said

    assert "Copied" in copy() and "up to date" in copy()
    change_trial(store, sweep, 0, final_score=71.5)
    assert "Copied" in copy()
    assert optuna.get_all_study_names(storage) == ["open@1/eurosat"]


def test_a_study_of_someone_elses_is_left_alone(cli, store, tmp_path):
    store_open_search(store, trials=2)
    store_open_search(Database(tmp_path), trials=2)
    url, other = (f"sqlite:///{tmp_path}/{name}.db" for name in ("optuna", "other"))
    theirs = optuna.create_study(study_name="open@1/isic", storage=url)
    theirs.optimize(lambda trial: 1.0, n_trials=1)
    assert cli("trials", "open", "--optuna", other, "--workdir", tmp_path)[0] == 0
    for storage in (url, other):
        status, _, error = cli("trials", "open", "--optuna", storage)
        assert status == 2 and "no copy of this run" in error
    assert optuna.get_all_study_names(url) == ["open@1/isic"] and theirs.best_value == 1


def test_a_copy_that_the_user_has_added_to_is_not_replaced(cli, store, tmp_path):
    sweep, url = store_open_search(store, **SMALL), f"sqlite:///{tmp_path}/optuna.db"
    cli("trials", "--optuna", url)
    copy = optuna.load_study(study_name="open@1/eurosat", storage=url)
    copy.optimize(lambda trial: 99.0, n_trials=1)
    assert "up to date" in cli("trials", "--optuna", url)[2]
    change_trial(store, sweep, 0, state="failed", score=None)
    status, _, error = cli("trials", "--optuna", url)
    assert status == 2 and "would lose" in error
    assert copy.best_value == 99 and copy.trials[0].state == TrialState.COMPLETE


def test_a_copy_with_a_dashboards_note_is_not_replaced(cli, store, tmp_path):
    sweep, url = store_open_search(store, **SMALL), f"sqlite:///{tmp_path}/optuna.db"
    cli("trials", "--optuna", url)
    optuna.storages.RDBStorage(url).set_study_system_attr(1, "dashboard:note_str:0", "Try a lower rate.")
    change_trial(store, sweep, 0, final_score=71.5)
    assert "would lose" in cli("trials", "--optuna", url)[2]


def test_no_password_is_printed(cli, store, postgres):
    store_open_search(store, **SMALL)
    url = make_url(postgres.new_database())
    for each, expected in (
        (url, 0),
        (url.set(database="absent"), 2),
        (url.set(password=f"{url.password}?"), 2),
    ):
        status, *said = cli("trials", "--optuna", each.render_as_string(hide_password=False))
        assert status == expected and url.password not in "".join(said)


def test_reading_trials_imports_neither_torch_nor_ray(store, workdir, tmp_path):
    store_open_search(store, **SMALL)
    code = f"""
import sys, cdfsl_bench
from cdfsl_bench.cli.app import build_app
cdfsl_bench.load_trials(workdir={str(workdir.root)!r})
assert "optuna" not in sys.modules
cdfsl_bench.load_study(workdir={str(workdir.root)!r})
words = ["trials", "--workdir", {str(workdir.root)!r}, "--optuna", "sqlite:///{tmp_path}/optuna.db"]
build_app(words)(words, standalone_mode=False)
print({{"torch", "ray"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

"""Whole sweeps on the private Ray that the command starts."""

import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy import delete, select, update

from cdfsl_bench import evaluate, load_results, run_sweep
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import EntryRow, ResultRow
from tests.servers import COMMAND, clean_environment, running, wait_for
from tests.sweep.running import TAU, driving, stored_trials, sweep, untimed, write_sweep

ROLLOUT = {"discard_ratio": {"low": 0, "high": 0.9}, "readout_weight": {"low": 0, "high": 1}}
STRACE = shutil.which("strace")


@pytest.fixture(scope="module")
def done(tmp_path_factory, tiny_model):
    """One sweep with training, a search that prunes and has finalists, and fine-tuning."""
    folder = tmp_path_factory.mktemp("local")
    search = {"trials": 14, "episodes": 100, "images_per_class": 45, "prune_margin": 1, "finalists": 3}
    file = write_sweep(
        folder,
        tiny_model,
        source={"data": "glyphs", "epochs": 1, "backbone_lr": 1e-4},
        methods={"fine-tuned": {"finetune": {"steps": 1, "episodes": 12}}},
        search=search | {"space": TAU | ROLLOUT | {"abandonment": [0, 0.8]}},
    )
    trace = folder / "sockets.txt"
    before = (
        [STRACE, "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", trace]
        if STRACE
        else []
    )
    with driving(folder / "work", file, before=before) as driver:
        records = driver.finish()
    return SimpleNamespace(file=file, work=folder / "work", records=records, driver=driver, trace=trace)


def row(records, method):
    return next(each for each in records if (each["method"], each["dataset"]) == (method, "digits"))


def test_every_row_is_scored_on_the_same_episodes(done):
    rows = ["pretrained", "source-baseline", "paper", "tuned"]
    assert len({row(done.records, name)["episodes_hash"] for name in rows}) == 1
    assert {each["method"] for each in done.records} == {
        *rows,
        "target-baseline",
        "fine-tuned",
        "multi-block",
        "unlabelled-metric",
        "learned-metric",
        "tuned+metric",
    }
    tuned = row(done.records, "tuned")
    assert tuned["selection"] == "held-out-images"
    assert tuned["delta"] == pytest.approx(
        tuned["accuracy"] - row(done.records, "source-baseline")["accuracy"]
    )
    assert row(done.records, "fine-tuned")["episodes"] == 12


def test_hopeless_trials_are_pruned_and_the_best_finalist_wins(done):
    trials = stored_trials(Database(done.work))
    assert [trial.number for trial in trials] == list(range(14))
    assert {trial.state for trial in trials} == {"complete", "pruned"}
    finalists = [trial for trial in trials if trial.final_score is not None]
    assert sorted(trial.score for trial in finalists) == sorted(trial.score or 0 for trial in trials)[-3:]
    winner = max(finalists, key=lambda trial: trial.final_score).params
    chosen = row(done.records, "tuned")["options"].get("tau", {})
    assert [chosen.get(str(block), 1) for block in range(3)] == [winner[f"tau.{block}"] for block in range(3)]


def test_it_prints_the_ray_dashboard_and_no_noise_and_leaves_no_process(done):
    lines = done.driver.err.splitlines()
    assert [
        line
        for line in lines
        if not re.match(r"note: |Ray dashboard: http://127\.0\.0\.1:|[\w -]+: \d+/\d+", line)
    ] == []
    assert any(line.startswith("Ray dashboard") for line in lines)
    assert done.driver.survivors() == []


@pytest.mark.skipif(STRACE is None, reason="strace is not installed")
def test_every_socket_is_on_loopback(done):
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', done.trace.read_text()))
    assert (
        found
        and [each for each in found if not ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback]
        == []
    )


def test_a_second_run_starts_no_ray_and_gives_the_same_records(done, monkeypatch):
    monkeypatch.setattr("cdfsl_bench.sweep.running.cluster.private_home", None)
    again = run_sweep(done.file, workdir=done.work, quiet=True)
    assert json.loads(json.dumps(again)) == done.records
    assert load_results("small", workdir=done.work) == again


def test_the_winners_file_reproduces_its_number(done, cli, tmp_path):
    assert cli("results", "small", "--winner", tmp_path / "winner", "--workdir", done.work)[0] == 0
    again = run_sweep(next((tmp_path / "winner").glob("*.yaml")), workdir=done.work, quiet=True)
    assert row(again, "winner")["accuracy"] == row(done.records, "tuned")["accuracy"]


@pytest.mark.parametrize("name", ["tuned", "fine-tuned"])
def test_evaluate_computes_a_sweeps_number_again(done, tmp_path, name):
    work = shutil.copytree(done.work, tmp_path / "work", ignore=shutil.ignore_patterns("features"))
    # More episodes make it a new result, which starts with the sweep's episodes.
    again = evaluate(
        "digits", from_sweep=f"small:{name}", pool="report", episodes=51, workdir=work, quiet=True
    )
    assert again["accuracy"] == pytest.approx(row(done.records, name)["accuracy"], abs=0.5)
    assert (again["method"], again["selection"]) == (name, row(done.records, name)["selection"])


def test_a_winner_is_never_scored_on_its_search_images(done):
    again = evaluate("digits", from_sweep="small", episodes=10, workdir=done.work, quiet=True)
    assert (again["selection"], again["pool"]) == ("held-out-images", "report")


@pytest.mark.long
def test_after_sigkill_and_sigterm_a_rerun_with_more_trials_goes_on(tmp_path, tiny_model):
    work, search = (
        tmp_path / "work",
        {"trials": 12, "episodes": 50, "space": TAU | {"head": ["plugins:slow", "plugins:broken"]}},
    )
    file, database = write_sweep(tmp_path, tiny_model, search=search), Database(work)

    def complete():
        return sum(trial.state == "complete" for trial in stored_trials(database))

    with driving(work, file) as driver:
        wait_for(complete)
        [home] = {
            each.environ().get("CDFSL_PRIVATE_HOME") for each in driver.survivors() if each.name() == "raylet"
        }
        # Before the kill: afterwards any sweep that starts, such as another test's, clears it.
        assert Path(home, "ray_bootstrap_config.yaml").exists()
        started = psutil.Process(driver.process.pid).children(recursive=True)
        driver.process.kill()
        wait_for(lambda: not driver.survivors() and not running(started), 90)
    killed_at = complete()
    with driving(work, file) as driver:
        wait_for(lambda: complete() > killed_at)
        assert not Path(home).exists()
        started = psutil.Process(driver.process.pid).children(recursive=True)
        # As on a busy machine, these cannot end by themselves in time.
        agents = [
            each for each in running(started) if each.name().startswith(("ray::Dashboard", "ray::RuntimeEnv"))
        ]
        assert len(agents) == 2
        for agent in agents:
            agent.suspend()
        driver.process.send_signal(signal.SIGTERM)
        driver.finish(130)
    assert "run the same command again to resume" in driver.err
    assert driver.survivors() == running(started) == []
    before = stored_trials(database)

    sweep(work, file, "--set", "search.trials=14")
    after = stored_trials(database)
    assert [trial.number for trial in after] == list(range(14))
    assert [(each.id, each.params) for each in before] == [
        (each.id, each.params) for each in after[: len(before)]
    ]
    for trial in after:
        failure = ("failed", '"plugins:broken" gave logits that are NaN.')
        assert (trial.state, trial.error) == (
            failure if trial.params["head"] == "plugins:broken" else ("complete", None)
        )
    assert any(trial.state == "failed" for trial in after)


def test_recompute_finds_a_falsified_number_and_stores_nothing(done, cli, tmp_path):
    work = shutil.copytree(done.work, tmp_path / "work")
    arguments = (
        "evaluate",
        "digits",
        "--from",
        "small",
        "--pool",
        "report",
        "--episodes",
        50,
        "--recompute",
        "--workdir",
        work,
    )
    assert cli(*arguments)[:2] == (
        0,
        "tuned on digits scores {0:.2f}. The stored {0:.2f} holds.\n".format(
            row(done.records, "tuned")["accuracy"]
        ),
    )
    Database(work).write(lambda session: session.execute(update(ResultRow).values(accuracy=99)))
    before = load_results("small", workdir=work)
    status, out, _ = cli(*arguments)
    assert (
        status == 1
        and "The stored 99.00 does not hold." in out
        and load_results("small", workdir=work) == before
    )


def test_reprinting_imports_neither_torch_nor_ray(done):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "sweep", done.file, "--workdir", done.work]
    again = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), check=True)
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert (
        "tuned+metric" in again.stdout and "numpy" in imported and not imported & {"torch", "ray", "optuna"}
    )


def test_a_finished_run_gets_the_rows_that_it_lacks(done, tmp_path):
    work = shutil.copytree(done.work, tmp_path / "work")

    def forget(session):
        keys = session.scalars(select(EntryRow.result_key).filter_by(name="multi-block")).all()
        session.execute(delete(EntryRow).where(EntryRow.result_key.in_(keys)))
        session.execute(delete(ResultRow).where(ResultRow.key.in_(keys)))

    Database(work).write(forget)
    assert untimed(sweep(work, done.file)[0]) == untimed(done.records)

"""Things die in the middle of a sweep, which still ends with exactly the trials asked for."""

import os
import random
import signal
import subprocess
import time

import pytest

from cdfsl_bench.store.database import Database
from tests.servers import Cluster, kill_tree, wait_for
from tests.sweep.running import TAU, driving, signatures, stored_trials, sweep, untimed, write_sweep

pytestmark = pytest.mark.long
TRIALS = 40


@pytest.fixture
def file(tmp_path, tiny_model):
    search = {"trials": TRIALS, "episodes": 50, "space": TAU}
    return write_sweep(tmp_path, tiny_model, method={"head": "plugins:slow"}, search=search)


def wait_for_trials(database, count):
    wait_for(lambda: sum(trial.state == "complete" for trial in stored_trials(database)) >= count)


def check_whole(database, records, trials=TRIALS):
    assert [(each.number, each.state) for each in stored_trials(database)] == [
        (number, "complete") for number in range(trials)
    ]
    assert [each["method"] for each in records if each["dataset"] == "digits"].count("tuned") == 1


def test_the_driver_is_killed_ten_times(tmp_path, file):
    work, luck, proposed = tmp_path / "work", random.Random(0), {}
    database = Database(work)
    arguments = [file, "--set", "source={data: glyphs, epochs: 4}", "--set", "search.trials=60"]
    # Twice while starting or training, seven times in the search, and once while reporting.
    for done in [0, 0, *sorted(luck.sample(range(1, 58), 7)), 60]:
        with driving(work, *arguments) as driver:
            wait_for_trials(database, done)
            time.sleep(luck.uniform(0, 1) if done else luck.uniform(3, 25))
            assert driver.process.poll() is None, driver.err
            driver.process.kill()
            wait_for(lambda: not driver.survivors(), 90)
        for trial in stored_trials(database):
            assert proposed.setdefault(trial.number, trial.params) == trial.params
    check_whole(database, sweep(work, *arguments)[0], 60)
    assert [trial.params for trial in stored_trials(database)][: len(proposed)] == list(proposed.values())


def test_a_worker_is_killed_and_a_second_driver_is_refused(tmp_path, file):
    database = Database(tmp_path / "work")
    with driving(tmp_path / "work", file) as driver:
        wait_for_trials(database, 4)
        os.kill(int(signatures(tmp_path, "head")[-1][0]), signal.SIGKILL)
        assert "another driver is running" in sweep(tmp_path / "work", file, status=2)[1]
        check_whole(database, driver.finish())


def test_a_worker_dies_between_two_jobs(tmp_path, file):
    records, _ = sweep(tmp_path / "work", file, "--set", "method.head=plugins:fatal_afterwards")
    assert (tmp_path / "died").exists()
    check_whole(Database(tmp_path / "work"), records)


def test_a_node_is_killed_and_postgresql_restarts(tmp_path, file, postgres):
    db = postgres.new_database()
    database = Database(tmp_path / "work", db)
    with Cluster(tmp_path / "work") as cluster:
        cluster.add("--num-cpus", 1, NODE="head")
        doomed = cluster.add("--num-cpus", 1, NODE="doomed")
        with driving(cluster.workdir, file, "--address", cluster.address, "--db", db) as driver:
            wait_for(lambda: [each[1] for each in signatures(tmp_path, "head")].count("doomed") >= 2)
            kill_tree(doomed.pid)
            wait_for_trials(database, 20)
            postgres.stop()
            time.sleep(3)
            postgres.start()
            check_whole(database, driver.finish())


def test_ctrl_c_leaves_no_process_and_fine_tuning_goes_on_from_its_last_chunk(tmp_path, tiny_model):
    work = tmp_path / "work"
    file = write_sweep(tmp_path, tiny_model, method={"finetune": {"steps": 20, "episodes": 50}})
    # Started with a shell's `&`, pytest ignores Ctrl-C, and the driver would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with driving(work, file) as driver:
        wait_for(lambda: len(list(work.glob("checkpoints/finetuned/*.npz.seal"))) >= 2)
        os.killpg(driver.process.pid, signal.SIGINT)
        driver.finish(130)
    assert driver.survivors() == []
    left = 5 - len(list(work.glob("checkpoints/finetuned/*.npz.seal")))
    resumed, err = sweep(work, file)
    assert 0 < left < 4 and "fine-tuning: 5/5" in err
    assert untimed(resumed) == untimed(sweep(tmp_path / "unbroken", file)[0])


def test_a_sweep_whose_trials_all_fail_says_why(tmp_path, file):
    _, err = sweep(
        tmp_path / "work", file, "--set", "method.head=plugins:broken", "--set", "search.trials=3", status=1
    )
    assert 'every trial of digits failed: "plugins:broken" gave logits that are NaN.' in err


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_gives_a_clear_error_and_a_later_resume(tmp_path, file, small_disk):
    work = tmp_path / "work"
    work.symlink_to(small_disk)
    database = Database(work)
    with driving(work, file) as driver:
        wait_for_trials(database, 4)
        with pytest.raises(OSError, match="No space left"):
            (small_disk / "filler").write_bytes(bytes(17 << 20))
        driver.finish(1)
    assert "disk is full" in driver.err.splitlines()[-1]
    assert driver.survivors() == []
    (small_disk / "filler").unlink()
    check_whole(database, sweep(work, file)[0])

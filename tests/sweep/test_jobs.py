"""The graph of jobs, without Ray."""

from types import SimpleNamespace

import pytest

from cdfsl_bench.sweep.running.jobs import RETRIES, TRAINING, Job, Jobs, Reply, Room


@pytest.fixture
def log():
    log = SimpleNamespace(failures={}, phases={})
    log.fail = log.failures.__setitem__
    log.show = lambda phase, *counts: log.phases.update({phase: counts})
    return log


@pytest.fixture
def jobs(workdir, log):
    with Jobs(workdir, log) as graph:
        yield graph


def add(jobs, name, **fields):
    job = Job(TRAINING if name.startswith("train") else "report", name, "", (), lambda reply: None, **fields)
    jobs.add(job)
    return job


def offered(jobs, room):
    return [job.name for job in iter(lambda: jobs.next_job(room), None)]


def test_a_job_waits_for_those_before_it_and_is_dropped_if_one_fails(jobs, log):
    good, bad = add(jobs, "train a"), add(jobs, "train b")
    add(jobs, "after a", after=[good])
    doomed = add(jobs, "after b", after=[bad])
    assert offered(jobs, Room(4, 4)) == ["train a", "train b"]
    jobs.record(bad, Reply(error="no"))
    jobs.record(good, Reply())
    assert offered(jobs, Room(4, 4)) == ["after a"] and doomed.ended and log.failures == {"train b": "no"}


def test_as_much_is_offered_as_there_is_room_for_and_more_where_the_cluster_may_grow(jobs):
    for number in range(9):
        add(jobs, str(number))
    counts = [len(offered(jobs, room)) for room in (Room(2, 0), Room(2, 0), Room(3, 0), Room(0, 0, spare=8))]
    assert counts == [2, 0, 1, 5]


def test_small_jobs_hold_back_only_while_a_training_that_could_run_waits(jobs):
    training, _, _ = add(jobs, "train a"), add(jobs, "train b"), add(jobs, "small")
    assert offered(jobs, Room(2, 1)) == ["train a", "train b"]
    jobs.start(training)
    assert offered(jobs, Room(2, 1)) == ["small"]


def test_a_lost_job_goes_before_newer_ones_until_it_has_lost_too_many_workers(jobs, log):
    old, _ = add(jobs, "old"), add(jobs, "new")
    for counts in [False] * 3 + [True] * (RETRIES + 1):
        assert offered(jobs, Room(1, 0)) == ["old"]
        jobs.lose(old, "it died", counts=counts)
    assert offered(jobs, Room(1, 0)) == ["new"] and log.failures == {"old": "it died"}


def test_a_trial_is_proposed_only_when_it_could_be_offered(jobs):
    proposed = []
    jobs.refill = lambda room: proposed.append(add(jobs, f"trial {len(proposed)}"))
    add(jobs, "baseline")
    assert offered(jobs, Room(2, 0)) == ["baseline", "trial 0"] and len(proposed) == 1


def test_progress_counts_what_earlier_starts_did(jobs, log):
    jobs.done_earlier.update({TRAINING: 20, "baselines": 3})
    add(jobs, "train a", size=10, done=4)
    jobs.show()
    assert (log.phases[TRAINING], log.phases["baselines"]) == ((24, 30), (3, 3))

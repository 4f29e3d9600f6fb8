"""A search that runs out of settings ends, says why, and stays ended."""

import pytest

from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep
from tests.sweep.running import stored_trials, sweep, write_sweep


@pytest.mark.long
def test_a_search_ends_with_its_trainings_and_a_rerun_starts_no_ray(tmp_path, tiny_model):
    space = {"abandonment": {"low": 0, "high": 0.8}, "backbone_lr": {"low": 1e-6, "high": 1e-3, "log": True}}
    search = {"space": space, "trials": 12, "trainings": 3, "images_per_class": 20, "episodes": 20}
    source = {"data": "glyphs", "epochs": 1, "images_per_class": 3}
    file, work = write_sweep(tmp_path, tiny_model, source=source, search=search), tmp_path / "work"
    records, said = sweep(work, file)
    trials = stored_trials(Database(work))
    assert len({each.training for each in trials}) == len(trials) == 3
    assert "ended after 3 of 12 trials" in said and "Raise search.trainings" in said
    assert "tuned" in {each["method"] for each in records}
    with Database(work).read() as session:
        run = find_sweep(session, None)
    assert (run.status, run.trials) == ("finished", 3)
    again, said_again = sweep(work, file)
    assert again == records and "Ray dashboard" in said and "Ray dashboard" not in said_again
    [left] = [each for each in sweep(work, file, "--dry-run")[0] if each["name"].startswith("search")]
    assert (left["count"], left["cached"], left["seconds"]) == (3, 3, 0)

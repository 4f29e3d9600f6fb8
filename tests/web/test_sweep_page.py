from datetime import timedelta

import numpy as np
import pytest
from scipy import stats
from sqlalchemy import insert, update

from cdfsl_bench.records.result import Artifact
from cdfsl_bench.report.search.params import tau_of_params
from cdfsl_bench.stats.effects import explained_variance
from cdfsl_bench.store.results import save_artifacts
from cdfsl_bench.store.sweeps import open_run, save_trial
from cdfsl_bench.store.tables import SweepRow, TrialRow, now
from cdfsl_bench.web.study import MAX_POINTS, summarize_study
from tests.report.scoring import scored
from tests.stored import store_results
from tests.web.reading import part, text_of


def start(database, **columns):
    columns = {"spec": {}, "status": "running", "trials": 10} | columns
    return database.write(lambda session: open_run(session, "live", "key", **columns)).id


def test_the_search_score_stands_beside_the_mean_of_the_report_scores(demo):
    trials = [each for each in demo.get("/api/v1/trials?state=complete").json() if each["study"] == "isic"]
    best = max(trials, key=lambda trial: trial["score"])
    records = demo.get("/api/v1/results").json()
    report = np.mean(
        [each["accuracy"] for each in records if (each["method"], each["dataset"]) == ("tuned", "isic")]
    )
    page = demo.get("/sweeps/1?study=isic")
    assert f"isic {best['number']} {best['score']:.2f} {report:.2f}" in part(page, "section", "winners")
    settings = part(page, "section", "settings")
    assert f"block 11: τ = {best['params']['tau.11']}" in settings
    assert "block 0: τ = 1" in settings
    assert "Trial 3 the backbone gave features that are NaN" in part(page, "section", "failures")


@pytest.mark.parametrize(("seconds", "status"), [(100, "running"), (130, "stalled")])
def test_a_sweep_that_has_been_still_for_two_minutes_is_stalled(client, database, seconds, status):
    sweep_id = start(database, ray_dashboard="127.0.0.1:8265")
    moved = update(SweepRow).values(updated=now() - timedelta(seconds=seconds))
    database.write(lambda session: session.execute(moved))
    page = client.get(f"/sweeps/{sweep_id}")
    assert f"run 1{status}" in part(page, "section", "progress")
    assert ('href="http://127.0.0.1:8265"' in page.text) == (status == "running")
    assert client.get("/api/v1/sweeps").json()[0]["status"] == status


def test_a_drivers_error_does_not_name_the_database(client, database):
    sweep_id = start(database, status="failed", error=f"cannot write to {database}: locked.")
    assert "cannot write to the database: locked." in client.get(f"/sweeps/{sweep_id}").text


def test_a_faithfulness_search_is_not_labelled_as_accuracy(client, database):
    sweep_id = start(database, spec={"search": {"objective": "faithfulness"}})
    trial = {"params": {"fusion": "min"}, "state": "complete", "score": -0.125}
    database.write(lambda session: save_trial(session, sweep_id, "digits", 0, **trial))
    history = part(client.get(f"/sweeps/{sweep_id}"), "section", "history")
    assert "-0.125 in trial 0" in history
    assert "search faithfulness" in history


def test_the_winners_card_has_only_settings_in_use_and_says_what_chose_it(client, database):
    sweep_id = start(database, spec={"search": {"finalists": 2}})
    params = {"tau.11": 0.0, "readout_weight": 0.0, "discard_ratio": 0.4}

    def search(session):
        save_trial(session, sweep_id, "leaves", 0, params=params, state="complete", score=80, final_score=70)
        return save_trial(
            session, sweep_id, "leaves", 1, params=params, state="complete", score=78, final_score=72
        )

    marks = {"selection": "held-out-images", "trial_id": database.write(search).id}
    assert "trial 1" in part(client.get("/sweeps/live"), "section", "settings")
    pairs = [scored("tuned", 70, entry=marks), scored("tuned+metric", 90, entry=marks, head="cosine")]
    store_results(database, "live", pairs, key="key")
    page = client.get("/sweeps/live")
    assert "readout_weight" in part(page, "section", "settings")
    assert "discard_ratio" not in part(page, "section", "settings") + part(page, "section", "trials")
    winners = part(page, "section", "winners")
    assert "for its score as a finalist" in winners and "for its search score" not in winners
    assert f"72.00 as a finalist {pairs[0][1].scores.episodes.mean(dtype=float):.2f}" in winners


def test_a_gradient_trial_shows_its_heads_and_its_loss(client, database):
    sweep_id = start(database, spec={"search": {"sampler": "gradient"}})
    trial = {"params": {"tau.0": [0.25, 2.5], "tau.1": [1.0, 0.0]}, "curve": [2.0, 1.5, 1.0], "score": 70}
    database.write(lambda session: save_trial(session, sweep_id, "digits", 0, state="complete", **trial))
    page = client.get("/sweeps/live")
    assert "block head01 0 0.2 1.0 1 2.5 0.0" in part(page, "section", "settings")
    assert "block 0, head 0: τ = 0.25" in page.text
    assert "tau: {2 blocks: per head, 0 to 2.5}" in part(page, "section", "trials")
    assert "Loss while fitting τ trial 0" in text_of(page.text)


def test_thinning_a_long_search_keeps_its_best_trial(database):
    sweep_id = start(database)
    scores = np.random.default_rng(0).normal(70, 1, 5000)
    scores[1234] = 99
    rows = [
        {"number": number, "score": score, "params": {"tau.0": number}} for number, score in enumerate(scores)
    ]
    adding = insert(TrialRow).values(sweep_id=sweep_id, study="all", state="complete")
    database.write(lambda session: session.execute(adding, rows))
    with database.read() as session:
        study = summarize_study(session, sweep_id, "all", {}, "blockwise")
    assert (study.best_number, study.best_score, study.best_params) == (1234, 99, {"tau.0": 1234})
    dots, steps = study.history.series
    assert len(dots.points) == MAX_POINTS and steps.points[-1][1] == 99


def test_importance_agrees_with_an_analysis_of_variance():
    random = np.random.default_rng(0)
    groups = {None: random.normal(0, 1, 9), 3: random.normal(2, 1, 14), 5: random.normal(1, 1, 20)}
    ratio = stats.f_oneway(*groups.values()).statistic
    values = [value for value, scores in groups.items() for _ in scores]
    expected = (ratio - 1) / (ratio + (len(values) - 3) / 2)
    assert explained_variance(values, np.concatenate(list(groups.values()))) == pytest.approx(expected)


def test_importance_finds_a_peak_and_gives_noise_nothing():
    used, unused = np.random.default_rng(0).uniform(0, 2, (2, 400))
    scores = -((used - 1) ** 2)
    assert explained_variance(used.tolist(), scores) > 0.8
    assert explained_variance(unused.tolist(), scores) < 0.03
    assert explained_variance(used.tolist(), [70.0] * 400) == 0


@pytest.mark.parametrize("tried", [[0, 0.25, 0.5], [1.25, 1.5, 2]])
def test_importance_sees_a_block_that_most_trials_left_untouched(tried):
    assert explained_variance([1] * 9 + tried, [70] * 9 + [60] * 3) == 1


def test_tied_blocks_share_their_temperature():
    assert tau_of_params({"tau.11": 0, "tau.0+1": 0.3, "fusion": "min"}) == {0: 0.3, 1: 0.3, 11: 0}


def test_an_analysis_without_a_sweep_has_a_page(client, database):
    content = {"caption": "Similarity.", "table": {"columns": ["target", "CKA"], "rows": [["isic", 0.25]]}}
    analysis = Artifact("analysis", "cka", content, b"picture")
    database.write(lambda session: save_artifacts(session, None, [analysis]))
    assert "isic0.25 Similarity." in text_of(client.get("/analyses").text)
    assert client.get("/artifacts/1.png").content == b"picture"

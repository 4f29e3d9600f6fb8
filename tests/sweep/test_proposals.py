import math

import pytest

from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.searching.gradient import propose_around_fit
from cdfsl_bench.sweep.searching.proposer import Proposer
from tests.sweep.running import TAU

BEST = {"tau.0": 1.0, "tau.1": 1.6, "tau.2": 0.3}


def score(point):
    return -sum((point[name] - best) ** 2 for name, best in BEST.items())


def search(dimensions, sampler, trials, in_flight=1, earlier=(), score=score, limit=math.inf):
    proposer, points = Proposer(dimensions, sampler, 0, earlier, trials=limit), list(earlier)
    for number, point in enumerate(earlier):
        proposer.tell(number, score(point))
    for _ in range(trials):
        points.append(proposer.propose()[0])
        if (done := len(points) - in_flight) >= len(earlier):
            proposer.tell(done, score(points[done]))
    return points


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "gp", "random"])
def test_a_search_starts_from_the_baseline_the_last_block_and_the_paper(plan_of, sampler):
    points = search(plan_of(search={"space": TAU}).dimensions, sampler, 12)
    taus = [[point[f"tau.{block}"] for block in range(3)] for point in points]
    assert taus[:3] == [[1, 1, 1], [1, 1, 0], [0.3, 0.3, 1]]
    assert all(0 <= tau <= 2 for each in taus for tau in each)
    assert len({tuple(each) for each in taus}) == 12


@pytest.mark.parametrize("in_flight", [1, 2, 4])
def test_blockwise_finds_the_top_of_a_bowl_also_with_trials_in_flight(plan_of, in_flight):
    points = search(plan_of(search={"space": TAU}).dimensions, "blockwise", 20, in_flight)
    assert max(map(score, points)) > -0.011


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "random"])
def test_a_resumed_search_repeats_no_point(plan_of, sampler):
    dimensions = plan_of(search={"space": TAU}).dimensions
    points = search(dimensions, sampler, 5, earlier=search(dimensions, sampler, 6))
    assert len({tuple(point.values()) for point in points}) == 11


def test_a_grid_takes_each_point_once_and_tied_blocks_share_a_value(plan_of):
    space = {
        "tau": {"blocks": [[0, 1], 2], "values": [0, 1]},
        "mask_cls_from": [None, 1],
        "head": ["prototype", "cosine"],
    }
    plan = plan_of(search={"space": space, "sampler": "grid", "trials": 99})
    proposer = Proposer(plan.dimensions, "grid", 0, [])
    methods = [plan.trial_methods(proposer.propose()[0])[0] for _ in range(plan.trials_per_study)]
    assert len(methods) == len({method.key for method in methods}) == 16
    assert all(method.adjustment.at(0)[0] == method.adjustment.at(1)[0] for method in methods)


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_steps_reach_tpe_and_gp_in_their_order(plan_of, sampler):
    dimensions = plan_of(search={"space": {"tau": {"low": 0, "high": 2, "step": 0.1}}}).dimensions
    points = search(dimensions, sampler, 3, earlier=search(dimensions, sampler, 10))
    assert {tau for point in points for tau in point.values()} <= set(dimensions["tau.0"].choices)
    kinds = Proposer(dimensions, sampler, 0, [])._distributions.values()
    assert {(each.low, each.high) for each in kinds} == {(0, 20)}


def test_a_gradient_search_fits_once_at_the_best_point_and_then_tries_the_rest(plan_of):
    space = TAU | {"features": ["last", "multi-block", {"mean": [1, 2]}], "head": ["prototype", "lda"]}
    plan = plan_of(search={"space": space, "sampler": "gradient", "trials": 99})
    rows = []
    while len(rows) < plan.trials_per_study:
        point, _, fits = propose_around_fit(plan.dimensions, rows, plan.trials_per_study, 0)
        score = 50 + (point["features"] == "{mean: [1, 2]}") + (point["head"] == "lda")
        params = point | {"tau.2": [0, 1, 1, 2]} if fits else point
        rows.append(TrialRow(number=len(rows), params=params, state="running", curve=[] if fits else None))
        if fits:
            assert propose_around_fit(plan.dimensions, rows, plan.trials_per_study, 0) is None
        rows[-1].state, rows[-1].score = "complete", score
    [fit] = [row for row in rows if row.curve is not None]
    assert (fit.number, fit.params["features"], fit.params["head"]) == (4, "{mean: [1, 2]}", "lda")
    methods = [plan.trial_methods(row.params)[0] for row in rows]
    assert len({method.key for method in methods}) == len(rows) == 10
    assert [method.adjustment.tau for method in methods] == [{}] * 4 + [{2: (0, 1, 1, 2)}] * 6


STORY = TAU | {
    "abandonment": {"low": 0, "high": 0.8},
    "discard_ratio": {"low": 0, "high": 0.95},
    "readout_weight": {"low": 0, "high": 1},
}
SOURCE = {"data": "glyphs", "epochs": 1}


def rollout_score(point):
    """The read-out gains only with a high discard ratio, which no additive fit can say."""
    return score(point) + 8 * point["readout_weight"] * (point["discard_ratio"] - 0.3) - point["abandonment"]


@pytest.mark.parametrize("in_flight", [1, 2, 3])
def test_every_blockwise_trial_starts_from_the_best_one_that_has_ended(plan_of, in_flight):
    dimensions = plan_of(source=SOURCE, search={"space": STORY}).dimensions
    points = search(dimensions, "blockwise", 32, in_flight, score=rollout_score)
    for number, point in list(enumerate(points))[3:]:
        ended = points[: number - in_flight + 1]
        best = max(ended, key=rollout_score)
        changed = {name for name in point if point[name] != best[name]}
        if "discard_ratio" in changed and not best["readout_weight"]:
            changed.remove("readout_weight")
        # Several change only to join what other trials have found.
        assert len(changed) == 1 or all(any(each[name] == point[name] for each in ended) for name in changed)
    winner = max(points, key=rollout_score)
    assert winner["readout_weight"] >= 0.5 and (winner["discard_ratio"], winner["abandonment"]) == (0.95, 0)


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "random", "grid"])
@pytest.mark.parametrize("trials", [4, 6, 10, 20])
def test_few_trials_still_move_every_dimension(plan_of, deep_model, sampler, trials):
    steps = {name: each | {"step": each["high"] / 2} for name, each in STORY.items()}
    backbone = {"model": deep_model, "image_size": 16}
    plan = plan_of(backbone=backbone, source=SOURCE, search={"space": steps if sampler == "grid" else STORY})
    points = search(plan.dimensions, sampler, trials, in_flight=2, score=rollout_score, limit=trials)
    methods = [plan.trial_methods(point)[0] for point in points]
    assert all(any(each.adjustment.at(block)[0] != 1 for each in methods) for block in range(12))
    assert any(each.training.abandonment for each in methods)
    assert any(each.readout.discard_ratio for each in methods)


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "random", "grid"])
def test_a_small_space_is_tried_once_without_the_settings_that_change_nothing(plan_of, sampler):
    space = {"tau.2": [0, 1], "readout_weight": [0, 0.5], "discard_ratio": [0, 0.5, 0.9]}
    plan = plan_of(search={"space": space, "sampler": sampler})
    proposer, keys = Proposer(plan.dimensions, sampler, 0, []), []
    while proposal := proposer.propose():
        proposer.tell(len(keys), proposal.point["tau.2"])
        keys.append(plan.trial_methods(proposal.point)[0].key)
    # Without a read-out, the three discard ratios are one method.
    assert len(keys) == len(set(keys)) == 2 * (1 + 3)

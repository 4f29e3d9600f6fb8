"""Any option is a dimension, and a search keeps to its budget of trainings."""

import math
from itertools import islice

import pytest

from cdfsl_bench.records.describing import option_value
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.result import Epoch
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.halving import Halving
from cdfsl_bench.sweep.planning.budget import Prospect, shortfalls
from cdfsl_bench.sweep.planning.forecast import forecast
from cdfsl_bench.sweep.searching.proposer import Proposer
from tests.sweep.running import TAU

SOURCE = {"data": "glyphs", "epochs": 2}
HOOK = {"hook": {"use": "plugins:Noise", "share": 0.1}}
RATE = {"backbone_lr": {"low": 1e-7, "high": 1e-3, "log": True}}
OPEN = TAU | RATE | {"abandonment": {"low": 0, "high": 0.9}, "hook.share": {"low": 0, "high": 0.5}}


def search(plan, study, sampler, trials, prospect=lambda point: Prospect.SURE, points=()):
    points = list(points)

    def fit(point):
        return plan.budget.fit(study, point, points, prospect)

    proposer = Proposer(plan.dimensions, sampler, 0, points, fit, settings=plan.budget.settings_for(study))
    for number in range(trials):
        if number == len(points):
            if not (proposal := proposer.propose()):
                break
            points.append(proposal.point)
        point = points[number]
        proposer.tell(number, -abs(math.log10(point.get("backbone_lr", 1)) + 5) - point.get("tau.2", 0))
    return points


def proposals(proposer, most):
    return [each.point for each in islice(iter(proposer.propose, None), most)]


def checkpoints(plan, points):
    return {method.weights_key for point in points for method in plan.trial_methods(point)}


@pytest.mark.parametrize(
    ("name", "values", "trains"),
    [
        ("abandonment", {"low": 0, "high": 0.9}, True),
        ("epochs", {"low": 1, "high": 6}, True),
        ("batch_size", [16, 64], True),
        ("draw", ["step", "epoch"], True),
        ("image_size", {"low": 16, "high": 32, "step": 8}, True),
        ("precision", ["fp32", "bf16"], True),
        ("hook.share", {"low": 0, "high": 1}, True),
        ("hook.block", {"low": 0, "high": 2, "step": 1}, True),
        ("hook.signed", [True, False], True),
        ("tau.1", [0, 2], False),
        ("features.mean", [[0], [0, 1]], False),
    ],
)
def test_a_dimension_reaches_the_method(plan_of, name, values, trains):
    plan = plan_of(source=SOURCE, method=HOOK | {"abandonment": 0.5}, search={"space": {name: values}})
    [dimension], (option, _, key) = plan.dimensions.items, name.partition(".")
    proposer = Proposer(plan.dimensions, "tpe", 0, [])
    points = proposals(proposer, 10)
    for point in points:
        found, wanted = (
            option_value(plan.trial_methods(point)[0], option),
            dimension.meanings.get(point[name], point[name]),
        )
        found = found[int(key) if option == "tau" else key] if key else found
        assert found == wanted and type(found) is type(wanted)
    assert dimension.trains == trains == (len(checkpoints(plan, points)) > 1)


def test_models_are_searched_by_their_paths_beside_the_file(plan_of, tiny_model, tmp_path):
    from tests.tiny import save_tiny_model

    save_tiny_model(tmp_path / "deep", depth=4)
    plan = plan_of(search={"space": {"model": [tiny_model, "deep"]}})
    assert [
        plan.trial_methods({"model": each})[0].backbone.depth for each in plan.dimensions["model"].choices
    ] == [3, 4]


@pytest.mark.parametrize("sampler", ["random", "blockwise"])
def test_a_log_scale_gives_each_decade_its_share(plan_of, sampler):
    plan = plan_of(source=SOURCE, search={"space": RATE})
    proposer = Proposer(plan.dimensions, sampler, 0, [])
    decades = {math.floor(math.log10(point["backbone_lr"])) for point in proposals(proposer, 30)}
    assert {-7, -6, -5, -4} <= decades <= {-7, -6, -5, -4, -3}


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "random"])
@pytest.mark.parametrize(("trainings", "seeds"), [(1, [0]), (5, [0]), (7, [0, 1])])
def test_trials_share_the_trainings_also_after_a_restart(plan_of, sampler, trainings, seeds):
    wanted = {"space": OPEN, "sampler": sampler, "trainings": trainings}
    plan = plan_of(source=SOURCE | {"seeds": seeds}, method=HOOK, search=wanted)
    points = search(plan, "digits", sampler, 24, points=search(plan, "digits", sampler, 4))
    assert len(checkpoints(plan, points)) == trainings - trainings % len(seeds) == plan.most_trainings()
    assert len({tuple(point.values()) for point in points}) == 24


@pytest.mark.parametrize("trainings", [2, 3, 5])
def test_a_cap_that_leaves_a_dimension_untried_is_noted(plan_of, trainings):
    space = RATE | {"abandonment": {"low": 0, "high": 0.8}}
    plan = plan_of(source=SOURCE, search={"space": space | TAU, "trainings": trainings})
    rates = {point["backbone_lr"] for point in search(plan, "digits", "blockwise", 30)}
    notes = " ".join(shortfalls(plan.spec.search, plan.dimensions, plan.budget))
    assert ("backbone_lr cannot be tried" in notes) == (len(rates) == 1) == (trainings == 2)


def test_the_last_training_moves_every_option_of_the_training_that_is_still_at_rest(plan_of):
    plan = plan_of(source=SOURCE, method=HOOK, search={"space": OPEN, "trainings": 3})
    points = search(plan, "digits", "blockwise", 12)
    assert all(len({point[name] for point in points}) > 1 for name in plan.dimensions.rest)


@pytest.mark.parametrize("sampler", ["blockwise", "tpe", "gp", "random"])
def test_a_search_of_the_training_alone_ends_with_its_trainings(plan_of, sampler):
    space = RATE | {"abandonment": {"low": 0, "high": 0.8}}
    plan = plan_of(source=SOURCE, search={"space": space, "sampler": sampler, "trainings": 3, "trials": 12})
    points = search(plan, "digits", sampler, 12)
    assert len(points) == len(checkpoints(plan, points)) == 3
    assert search(plan, "digits", sampler, 12, points=points) == points


def test_the_studies_keep_to_one_budget_together(plan_of):
    targets = ["digits", {"data": "digits", "name": "again"}]
    plan = plan_of(source=SOURCE, targets=targets, method=HOOK, search={"space": OPEN, "trainings": 7})
    points = [*search(plan, "digits", "random", 12), *search(plan, "again", "blockwise", 12)]
    assert len(checkpoints(plan, points)) == 7


def test_no_later_trial_is_moved_to_a_training_that_was_stopped(plan_of):
    plan = plan_of(source=SOURCE, search={"space": TAU | RATE, "trainings": 6})
    points = search(
        plan,
        "digits",
        "random",
        30,
        lambda point: Prospect.RULED_OUT if point["backbone_lr"] > 1e-5 else Prospect.SURE,
    )
    ruined = [point["backbone_lr"] for point in points if point["backbone_lr"] > 1e-5]
    assert 0 < len(ruined) == len(set(ruined))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"search": {"space": RATE}}, "without source training"),
        ({"search": {"space": TAU, "scheduler": "asha"}}, "act on source training"),
        ({"search": {"space": {"hook.share": [0, 1]}}}, "Name one under `method`"),
        (
            {"method": HOOK, "search": {"space": {"hook.shares": [0, 1]}}},
            "unexpected keyword argument 'shares'",
        ),
        ({"search": {"space": {"finetune": [None, {"steps": 1}]}}}, "cannot afford fine-tuning"),
        ({"search": {"space": {"image_size": {"low": 16, "high": 32}}}}, "needs a list, or a step"),
        ({"search": {"space": {"image_size": [16, 18]}}}, "does not divide"),
        ({"search": {"space": {"tau": {"low": 0, "high": 1, "log": True}}}}, "a low above 0"),
        ({"search": {"space": {"tau.7": [0, 1]}}}, "Use 0 to 2"),
        ({"search": {"space": {"epochs.x": [1, 2]}}}, "holds no keys"),
        ({"source": SOURCE | {"seeds": [0, 1]}, "search": {"space": RATE, "trainings": 1}}, "at least 2"),
        (
            {"source": SOURCE, "search": {"space": {"epochs": [1, 2, 3]}, "sampler": "grid", "trainings": 2}},
            "needs 3 trainings",
        ),
    ],
)
def test_a_space_that_cannot_work_is_refused_while_planning(plan_of, sections, message):
    with pytest.raises(InputError, match=message):
        plan_of(**sections)


def test_a_dry_run_counts_the_trainings_that_the_search_may_start(plan_of, tmp_path):
    plan = plan_of(source=SOURCE, search={"space": RATE, "trainings": 9})
    items = [
        each
        for each in forecast(plan, Database(tmp_path))
        if each.name.startswith("train") and "tuned" in each.rows
    ]
    assert [each.count for each in items] == [1, 8]
    assert items[1].seconds == pytest.approx(8 * items[0].seconds, rel=0.1, abs=0.5)


@pytest.mark.parametrize("selection", ["held-out-images", "source-validation", None])
def test_an_epoch_is_never_scored_on_reported_images(plan_of, selection):
    plan = plan_of(source=SOURCE, search=selection and {"space": TAU, "selection": selection})
    [check] = plan.epoch_checks.values()
    for pool in (plan.source_pool, *(column.pool for column in plan.columns)):
        assert not check.pools[0].images.among(pool).any()


def test_validation_classes_that_are_a_target_score_no_epoch(plan_of):
    assert (
        plan_of(source=SOURCE, targets=[{"data": "glyphs", "split": "val", "name": "letters"}]).epoch_checks
        == {}
    )


def test_a_study_compares_a_training_only_with_its_own():
    def first_epoch(**accuracy):
        return [Epoch(epoch=1, loss=1, accuracy=accuracy, seconds=1)]

    halving = Halving(9)
    assert halving.keeps("easy", "a", 9, first_epoch(easy=90, hard=30))
    assert halving.keeps("hard", "b", 9, first_epoch(easy=50, hard=25))
    assert not halving.keeps("hard", "c", 9, first_epoch(easy=95, hard=20))
    assert halving.keeps("hard", "d", 1, first_epoch(hard=0))


@pytest.mark.parametrize(
    ("sampler", "trials"), [("blockwise", 3), ("tpe", 3), ("gradient", 3), ("gradient", 4)]
)
def test_trials_too_few_to_get_past_the_starting_points_are_noted(plan_of, sampler, trials):
    space = TAU | {"abandonment": [0, 0.8], "readout_weight": [0, 0.5]}
    plan = plan_of(source=SOURCE, search={"space": space, "sampler": sampler, "trials": trials})
    notes = " ".join(shortfalls(plan.spec.search, plan.dimensions, plan.budget))
    assert ("readout_weight may stay untried" in notes) == (trials == 3)

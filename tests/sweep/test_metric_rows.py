"""A named method under a metric, beside rows on whole sets."""

import pytest

from cdfsl_bench import evaluate
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.records.errors import InputError
from tests.sweep.running import TAU, sweep, write_sweep

MINE = {"mine": {"features": "multi-block+mean", "metric": "unlabelled", "tau": {0: 0.5}}}


def test_a_metric_row_is_scored_on_the_half_that_it_never_saw_from_the_pass_over_the_whole(
    tmp_path, tiny_model
):
    work = tmp_path / "work"
    records, _ = sweep(work, write_sweep(tmp_path, tiny_model, methods=MINE))
    pools = {
        name: {each["pool"] for each in records if each["method"] == name} for name in ("pretrained", "mine")
    }
    assert pools == {"pretrained": {"all", "report"}, "mine": {"report"}}
    # One pass for each of three settings: the untouched backbone, the paper's, and mine.
    assert len(list((Workdir(work).root / "cache" / "features").rglob("*.safetensors"))) == 3
    for record in (each for each in records if each["pool"] == "report" and each["method"] in pools):
        flags = {"pool": "report", "shots": 5, "episodes": 50, "workdir": work, "quiet": True}
        afresh = evaluate("digits", from_sweep=f"small:{record['method']}", recompute=True, **flags)
        assert afresh["holds"] and afresh["stored"] == pytest.approx(record["accuracy"])
    [mine] = [each for each in records if each["method"] == "mine"]
    assert (
        mine["ranked_among"] == "inductive, with unlabelled target images"
        and mine["options"]["head"] == "lda"
    )


def test_without_a_search_it_learns_from_the_whole_other_half(plan_of):
    plan = plan_of(methods={"mine": {"metric": "learned"}})
    [mine] = [each for each in plan.fixed_evaluations() if each.entry.name == "mine"]
    halves = split_for_search(plan.columns[0].pool, 0)
    assert (mine.method.metric.pool, mine.pool.key) == (halves.search.key, halves.report.key)
    assert mine.entry.labels == len(halves.search)


def test_beside_a_search_it_learns_from_the_search_pool_as_the_built_in_row_does(plan_of):
    methods = {"mine": {"features": "multi-block+mean", "metric": "unlabelled"}}
    plan = plan_of(methods=methods, search={"space": TAU, "images_per_class": 20})
    keys = {each.entry.name: each.key for each in plan.fixed_evaluations()}
    assert keys["mine"] == keys["unlabelled-metric"] and len(plan.columns) == 1


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"method": {"metric": "learned"}}, "Move it under `methods`"),
        ({"methods": {"mine": {"metric": "cosine"}}}, "unlabelled"),
        ({"methods": {"mine": {"metric": "learned", "finetune": {"steps": 1}}}}, "trains its own classifier"),
        (
            {"methods": MINE, "search": {"space": TAU, "selection": "leave-one-domain-out"}},
            "reports on all of it",
        ),
    ],
)
def test_a_metric_that_cannot_work_is_refused_while_planning(plan_of, sections, message):
    with pytest.raises(InputError, match=message):
        plan_of(**sections)

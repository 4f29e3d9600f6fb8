import re

import pytest

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.features import Metric
from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.report import ladders, notes, verdicts
from tests.report.scoring import scored
from tests.stored import store_results, store_sweep

MULTI = {"features": "multi-block", "head": "lda"}
TAU = {"adjustment": Adjustment(tau={11: 0})}
CUT = {"selection": "held-out-images", "seed": 0, "images_per_class": 20}
METRIC = {"features": "multi-block", "metric": Metric(pool="p", images=100, data=Data(data="leaves"), **CUT)}
LABELS = {"selection": "held-out-images", "labels": 100}


def words(board):
    """The only ladder, without its figures."""
    [steps] = ladders(board).values()
    return [re.sub(r" \(.*?\)", "", step) for step in steps]


@pytest.mark.parametrize(
    ("tuned", "both", "ending"),
    [
        (
            74,
            80,
            [
                "Tuning on top of the labels: tuned+metric does not beat learned-metric.",
                "Tuning lost to learned-metric.",
            ],
        ),
        (
            74,
            86,
            [
                "Tuning on top of the labels: tuned+metric beats learned-metric.",
                "Tuning alone lost to learned-metric.",
            ],
        ),
        (
            85,
            86,
            [
                "Labels: learned-metric beats multi-block.",
                "Tuning on top of the labels: tuned+metric beats learned-metric.",
            ],
        ),
    ],
)
def test_the_ladder_says_what_each_step_adds(database, load, tuned, both, ending):
    rows = [
        scored("tuned+metric", both, entry=LABELS, **METRIC | TAU),
        scored("pretrained", 60),
        scored("multi-block", 68, **MULTI),
        scored("learned-metric", 80, entry=LABELS, **METRIC),
        scored("tuned", tuned, entry=LABELS, **MULTI | TAU),
    ]
    store_results(database, "run", rows)
    steps = words(load())
    assert steps[0] == "Features: multi-block beats pretrained."
    assert steps[1].startswith("Tuning: tuned beats multi-block; beats pretrained; ")
    assert steps[-2:] == ending
    gain = rows[3][1].scores.episodes.mean(dtype=float) - rows[2][1].scores.episodes.mean(dtype=float)
    assert f"beats multi-block ({gain:+.2f} ±" in ladders(load())["leaves, 5-way 5-shot"][2]
    assert [note.split()[2] for note in notes(load()) if note.startswith("Settings")] == ["tuned"]


@pytest.mark.parametrize("method", [{"head": "cosine"}, MULTI | {"model": "other"}])
def test_a_users_method_is_no_rung_whatever_its_name(database, load, method):
    own = [scored(name, 90, **method) for name in ("multi-block", "learned-metric", "tuned+metric")]
    store_results(database, "run", [scored("pretrained", 60), *own, scored("tuned", 70, entry=LABELS, **TAU)])
    assert words(load()) == ["Tuning: tuned beats pretrained."]


def test_a_sweep_without_the_metric_rows_is_judged_by_its_baselines(database, load):
    store_sweep(database, shots=(5,), extra={"untuned": 12})
    eurosat, isic = ladders(load(methods=["tuned"])).values()
    assert re.match(
        "Tuning: tuned is worse than untuned .*; beats source-baseline .*; beats target-baseline",
        eurosat[0],
    )
    assert eurosat[1] == "Tuning lost to untuned."
    assert "does not beat source-baseline" in isic[0]
    against = ladders(load(against="fine-tuned"))["eurosat, 5-way 5-shot"]
    assert "no paired interval, and so no win, against fine-tuned" in against[0]


def test_the_verdict_names_both_baselines_and_the_start_and_then_a_better_row(database, load):
    rows = [
        scored("pretrained", 55),
        scored("source-baseline", 60, head="cosine"),
        scored("target-baseline", 85, head="logistic"),
        scored("untuned", 66, head="lda"),
        scored("tuned", 74, entry=LABELS, **TAU),
        scored("transductive", 92, head="tim"),
    ]
    store_results(database, "run", rows)
    mean = {entry.name: result.scores.episodes.mean(dtype=float) for entry, result in rows}

    def over(name, rival):
        [record] = load(methods=[name], against=rival).records()
        return f"{mean[name] - mean[rival]:+.2f} ±{record['delta_ci']:.2f}"

    assert verdicts(load()) == {
        "leaves, 5-way 5-shot": f"tuned beats source-baseline ({over('tuned', 'source-baseline')}) and untuned "
        f"({over('tuned', 'untuned')}); is worse than target-baseline ({over('tuned', 'target-baseline')}). "
        f"The best row is transductive (transductive), at {over('transductive', 'tuned')} over tuned."
    }


def test_without_a_source_the_verdict_starts_from_the_backbone_and_a_winner_needs_no_second_sentence(
    database, load
):
    rows = [
        scored("pretrained", 55),
        scored("target-baseline", 58, head="logistic"),
        scored("multi-block", 62, **MULTI),
        scored("tuned", 74, entry=LABELS, **MULTI | TAU),
    ]
    store_results(database, "run", rows)
    [verdict] = verdicts(load()).values()
    assert re.sub(r" \(.*?\)", "", verdict) == "tuned beats pretrained, target-baseline and multi-block."


def test_a_learned_metric_of_ones_own_is_no_winner(database, load):
    entry, result = scored("mine", 90, entry=LABELS, **METRIC)
    entry = entry.replace(seen=[use.replace(by="metric") for use in entry.seen])
    tuned = scored("tuned", 50, entry=LABELS, **TAU)
    store_results(database, "run", [scored("pretrained", 60), tuned, (entry, result)])
    [verdict] = verdicts(load()).values()
    assert verdict.startswith("tuned is worse than pretrained") and "The best row is mine" in verdict

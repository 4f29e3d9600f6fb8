"""Which of a study's parameters mattered, measured in the way that suits its sampler."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from cdfsl_bench.report.search.params import Params, in_effect
from cdfsl_bench.stats.effects import explained_variance, isolated_effects

# These move few parameters at a time between a few values, which leaves too little in any bin.
STEPWISE_SAMPLERS = ("blockwise", "grid", "gradient")
MAX_TERMS = 300
MIN_TRIALS_FOR_VARIANCE = 8


@dataclass(frozen=True)
class Importance:
    # Whether `values` are changes in the score. If not, they are shares of its variance.
    in_score_units: bool
    # The largest first.
    values: dict[str, float]
    # The other parameters, by the reason why they have no value.
    unmeasured: dict[str, list[str]]


def importance(
    sampler: str,
    scored: Sequence[tuple[Params, float]],
    unscored: Sequence[Params],
    trainings: Sequence[str | None] = (),
) -> Importance:
    """`scored` holds the complete trials, in order, and `trainings` the key of each one's training.

    Temperatures that a gradient fitted were not sampled.
    """
    trials = [*(params for params, _ in scored), *unscored]
    names = list(dict.fromkeys(name for params in trials for name in params))
    fitted = [name for name in names if name.startswith("tau.") and sampler == "gradient"]
    first = {name: trials[0].get(name) for name in names if name not in fitted}

    def as_run(params: Params) -> dict[str, Any]:
        """A parameter that is switched off counts as unmoved. All fitted temperatures count as one."""
        used = in_effect(params)
        point = {name: used.get(name, value) for name, value in first.items()}
        return point | ({"fitted tau": [params.get(name) for name in fitted]} if fitted else {})

    points = list(map(as_run, trials))
    tried = {name: {str(point[name]) for point in points} for name in points[0]}
    moved = [name for name, values in tried.items() if len(values) > 1]
    terms = sum(len(tried[name]) - 1 for name in moved)
    stepwise = sampler in STEPWISE_SAMPLERS and terms <= min(MAX_TERMS, 2 * len(trials))
    scores = [score for _, score in scored]
    trained: list[str] = []
    if stepwise:
        values = isolated_effects(points[: len(scored)], scores) if moved else {}
    else:
        used = [in_effect(params) for params, _ in scored]
        trained = _set_by_training(used, trainings, moved)
        values = _variance_shares(used, scores, [name for name in moved if name not in trained])
        values |= _shares_between_trainings(used, scores, trainings, trained)
    unmeasured = {
        "Never moved alone in a complete trial" if stepwise else "Too few complete trials": [
            name for name in moved if name not in values and name not in trained
        ],
        "Too few complete trainings to tell apart": [name for name in trained if name not in values],
        "Not tried": [name for name in tried if name not in moved],
    }
    return Importance(
        stepwise,
        dict(sorted(values.items(), key=lambda item: -item[1])),
        {reason: each for reason, each in unmeasured.items() if each},
    )


def _variance_shares(
    trials: Sequence[Params], scores: Sequence[float], names: Sequence[str]
) -> dict[str, float]:
    """Each from the trials in which it was switched on, as a share of all trials' variance."""
    shares, total = {}, np.var(scores) * len(scores)
    for name in names:
        pairs = [
            (params[name], score) for params, score in zip(trials, scores, strict=True) if name in params
        ]
        if len(pairs) >= MIN_TRIALS_FOR_VARIANCE:
            values, own = zip(*pairs, strict=True)
            shares[name] = float(explained_variance(values, own) * np.var(own) * len(own) / (total or 1))
    return shares


def _set_by_training(
    trials: Sequence[Params], trainings: Sequence[str | None], names: Sequence[str]
) -> list[str]:
    """The parameters that change only with the training, if there are several that could be mistaken for each other."""
    if len(set(trainings)) < 2:
        return []
    one_of = dict(zip(trainings, trials, strict=True))
    found = [
        name
        for name in names
        if all(
            params.get(name) == one_of[key].get(name) for key, params in zip(trainings, trials, strict=True)
        )
    ]
    return found if len(found) > 1 else []


def _shares_between_trainings(
    trials: Sequence[Params], scores: Sequence[float], trainings: Sequence[str | None], names: Sequence[str]
) -> dict[str, float]:
    """A training counts once. Counted for each of its trials, any of its settings would seem to explain its score."""
    if not names:
        return {}
    one_of = dict(zip(trainings, trials, strict=True))
    own_scores: dict[str | None, list[float]] = {key: [] for key in one_of}
    for key, score in zip(trainings, scores, strict=True):
        own_scores[key].append(score)
    means = {key: fmean(each) for key, each in own_scores.items()}
    between = float(np.var([means[key] for key in trainings]) / (np.var(scores) or 1))
    shares = _variance_shares(list(one_of.values()), list(means.values()), names)
    return {name: share * between for name, share in shares.items()}

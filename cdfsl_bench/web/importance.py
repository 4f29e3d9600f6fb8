"""Which of a study's parameters mattered, measured in the way that suits its sampler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.stats.effects import explained_variance, isolated_effects

# These move few parameters at a time between a few values, which leaves too little in any bin.
STEPWISE_SAMPLERS = ("blockwise", "grid", "gradient")
MAX_TERMS = 300
MIN_TRIALS_FOR_VARIANCE = 8

Params = Mapping[str, Any]


@dataclass(frozen=True)
class Importance:
    # Whether `values` are changes in the score. If not, they are shares of its variance.
    in_score_units: bool
    # The largest first.
    values: dict[str, float]
    # The other parameters, by the reason why they have no value.
    unmeasured: dict[str, list[str]]


def in_effect(params: Params) -> dict[str, Any]:
    """Without the parameters that another has switched off."""
    at_default = {
        name for name, value in params.items() if name in OPTIONS and value == OPTIONS[name].default
    }
    return {
        name: value
        for name, value in params.items()
        if name not in OPTIONS or OPTIONS[name].switch not in at_default
    }


def importance(
    sampler: str, scored: Sequence[tuple[Params, float]], unscored: Sequence[Params]
) -> Importance:
    """`scored` holds the complete trials, in order. Temperatures that a gradient fitted were not sampled."""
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
    if stepwise:
        values = isolated_effects(points[: len(scored)], scores) if moved else {}
    else:
        values = _variance_shares([in_effect(params) for params, _ in scored], scores, moved)
    unmeasured = {
        "Never moved alone in a complete trial" if stepwise else "Too few complete trials": [
            name for name in moved if name not in values
        ],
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

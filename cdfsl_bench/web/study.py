"""What a sweep's page says about one study. A long search is thinned, so the page stays quick."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from cdfsl_bench.store import browse
from cdfsl_bench.web.charts import Plot, evenly, scatter

MAX_POINTS = 800
MIN_TRIALS_FOR_IMPORTANCE = 8
MAX_BINS = 8
# The parameters that get a chart of their own.
PLOTTED = ("abandonment", "discard_ratio", "readout_weight")


@dataclass(frozen=True)
class StudySummary:
    complete: int
    best_number: int
    best_score: float
    best_params: dict[str, Any]
    history: Plot
    importance: dict[str, float]
    against: dict[str, Plot]


def load_study(session: Session, sweep_id: int, name: str) -> StudySummary | None:
    """None until a trial is complete."""
    trials = browse.trial_scores(session, sweep_id, name)
    if not trials:
        return None
    scores = np.array([score for _, score in trials])
    # The staircase covers every trial, whichever of them are drawn.
    records = np.flatnonzero(np.diff(np.maximum.accumulate(scores), prepend=-np.inf) > 0)
    best_number, best_score = trials[records[-1]]
    steps = [trials[index] for index in records[evenly(len(records), MAX_POINTS)]]
    shown = [trials[index] for index in evenly(len(trials), MAX_POINTS)]

    params = browse.trial_params(session, sweep_id, name, [best_number, *(number for number, _ in shown)])
    columns = defaultdict(list)
    for number, score in shown:
        for parameter, value in params[number].items():
            columns[parameter].append((value, score))
    shares = {
        parameter: explained_variance(*zip(*pairs, strict=True))
        for parameter, pairs in columns.items()
        if len(pairs) >= MIN_TRIALS_FOR_IMPORTANCE
    }
    return StudySummary(
        complete=len(trials),
        best_number=best_number,
        best_score=best_score,
        best_params=params[best_number],
        history=scatter([*shown], [*steps, (trials[-1][0], best_score)], integer=True),
        importance=dict(sorted(shares.items(), key=lambda share: -share[1])),
        against={parameter: scatter(columns[parameter]) for parameter in PLOTTED if parameter in columns},
    )


def explained_variance(values: Sequence[Any], scores: Sequence[float]) -> float:
    """The share of the scores' variance that lies between groups of values, less what chance would give.

    This is Kelley's epsilon squared. Numbers with many distinct values are grouped by quantile.
    """
    outcome = np.array(scores)
    if all(isinstance(value, int | float) for value in values):
        labels, bins = np.array(values), min(MAX_BINS, max(2, len(values) // 4))
        if len(set(values)) > bins:
            edges = np.quantile(labels, np.linspace(0, 1, bins + 1)[1:-1])
            # A value that many trials share, such as the untouched 1, lies on an edge and is its own group.
            shared = edges[1:][np.diff(edges) == 0]
            labels = 2 * np.searchsorted(edges, labels) + np.isin(labels, shared)
    else:
        labels = np.array([str(value) for value in values])
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) == len(outcome) or np.ptp(outcome) == 0:
        return 0.0
    residuals = outcome - (np.bincount(groups, outcome) / sizes)[groups]
    within = residuals @ residuals / (len(outcome) - len(sizes))
    return max(0.0, float(1 - within / outcome.var(ddof=1)))


def tau_of_params(params: dict[str, Any]) -> dict[int, float]:
    """A trial's temperature for each searched block. `tau.0+1` sets two blocks."""
    tau = {
        int(block): value
        for name, value in params.items()
        if name.startswith("tau.")
        for block in name.removeprefix("tau.").split("+")
    }
    return dict(sorted(tau.items()))

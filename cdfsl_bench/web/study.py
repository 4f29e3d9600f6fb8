"""What a sweep's page says about one study. A long search is thinned, so the page stays quick."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from cdfsl_bench.store import browse
from cdfsl_bench.web.charts import Plot, evenly, scatter
from cdfsl_bench.web.importance import Importance, importance, in_effect

MAX_POINTS = 800
MAX_CURVES = 6
# The parameters that get a chart of their own.
PLOTTED = ("abandonment", "discard_ratio", "readout_weight")


@dataclass(frozen=True)
class StudySummary:
    complete: int
    best_number: int
    best_score: float
    best_params: dict[str, Any]
    history: Plot
    importance: Importance
    against: dict[str, Plot]
    # By trial number.
    losses: dict[int, Plot]


def load_study(session: Session, sweep_id: int, name: str, sampler: str = "blockwise") -> StudySummary | None:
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
    scored = [(params[number], score) for number, score in shown]
    unscored = browse.unscored_params(session, sweep_id, name, MAX_POINTS) if shown == trials else []
    used = [(in_effect(each), score) for each, score in scored]
    dots = {key: [(each[key], score) for each, score in used if key in each] for key in PLOTTED}
    curves = browse.trial_curves(session, sweep_id, name, MAX_CURVES) if sampler == "gradient" else {}
    return StudySummary(
        complete=len(trials),
        best_number=best_number,
        best_score=best_score,
        best_params=params[best_number],
        history=scatter([*shown], [*steps, (trials[-1][0], best_score)], integer=True),
        importance=importance(sampler, scored, unscored),
        against={key: scatter(points) for key, points in dots.items() if points},
        losses={number: scatter(list(enumerate(curve, 1)), integer=True) for number, curve in curves.items()},
    )


def tau_of_params(params: Mapping[str, Any]) -> dict[int, Any]:
    """A trial's temperature, or one for each head, in each searched block. `tau.0+1` sets two blocks."""
    tau = {
        int(block): value
        for name, value in params.items()
        if name.startswith("tau.")
        for block in name.removeprefix("tau.").split("+")
    }
    return dict(sorted(tau.items()))

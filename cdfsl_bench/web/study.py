"""What a sweep's page says about one study. A long search is thinned, so the page stays quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from cdfsl_bench.records.space import Numbers, Values
from cdfsl_bench.report.search.params import Params, in_effect, searched_values
from cdfsl_bench.store import browse
from cdfsl_bench.web.charts import Plot, Strips, evenly, scatter, spans_decades, strips
from cdfsl_bench.web.importance import Importance, importance

MAX_POINTS = 800
MAX_CURVES = 6
# Every dimension gets a chart of its own, but temperatures only if they are this few.
MAX_TAU_CHARTS = 4


@dataclass(frozen=True)
class StudySummary:
    complete: int
    best_number: int
    best_score: float
    best_params: dict[str, Any]
    history: Plot
    importance: Importance
    against: dict[str, Plot | Strips]
    # By trial number.
    losses: dict[int, Plot]


def summarize_study(
    session: Session, sweep_id: int, name: str, spec: Mapping[str, Any], sampler: str
) -> StudySummary | None:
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
    trainings = browse.trial_trainings(session, sweep_id, name, [number for number, _ in shown])
    curves = browse.trial_curves(session, sweep_id, name, MAX_CURVES) if sampler == "gradient" else {}
    return StudySummary(
        complete=len(trials),
        best_number=best_number,
        best_score=best_score,
        best_params=params[best_number],
        history=scatter([*shown], [*steps, (trials[-1][0], best_score)], integer=True),
        importance=importance(sampler, scored, unscored, [trainings[number] for number, _ in shown]),
        against=_against(spec, scored),
        losses={number: scatter(list(enumerate(curve, 1)), integer=True) for number, curve in curves.items()},
    )


def _against(spec: Mapping[str, Any], scored: Sequence[tuple[Params, float]]) -> dict[str, Plot | Strips]:
    """The score against each dimension. Temperatures that were fitted for each head have no one value to draw."""
    dots: dict[str, list[tuple[Any, float]]] = {}
    for params, score in scored:
        for name, value in in_effect(params).items():
            if not isinstance(value, list):
                dots.setdefault(name, []).append((value, score))
    taus = [name for name in dots if name.startswith("tau.")]
    names = [name for name in dots if name not in taus or len(taus) <= MAX_TAU_CHARTS]
    return {name: _chart(dots[name], values) for name, values in searched_values(spec, names).items()}


def _chart(points: list[tuple[Any, float]], values: Values) -> Plot | Strips:
    tried = [value for value, _ in points]
    if not all(type(value) in (int, float) for value in tried):
        return strips(points)
    log = spans_decades(tried)
    if isinstance(values, Numbers) and not values.values:
        log = values.log and min(tried) > 0
    return scatter(points, integer=all(isinstance(value, int) for value in tried), log=log)

"""What a sweep's page says about one study. A long search is thinned, so the page stays quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy.orm import Session

from cdfsl_bench.charts import Dots, Lane, Lanes, Plot, Scale, Steps, spans_decades
from cdfsl_bench.records.space import Numbers, Values
from cdfsl_bench.records.text import flow
from cdfsl_bench.report.search.params import Params, in_effect, searched_values
from cdfsl_bench.store import browse
from cdfsl_bench.web.importance import Importance, importance

MAX_POINTS = 800
MAX_CURVES = 6
# Every dimension gets a chart of its own, but temperatures only if they are this few.
MAX_TAU_CHARTS = 4


@dataclass(frozen=True)
class StudySummary:
    complete: int
    drawn: int
    best_number: int
    best_score: float
    best_params: dict[str, Any]
    history: Plot
    importance: Importance
    against: dict[str, Plot | Lanes]
    # By trial number.
    losses: dict[int, Plot]


def summarize_study(
    session: Session,
    sweep_id: int,
    name: str,
    spec: Mapping[str, Any],
    sampler: str,
    score_title: str = "score",
) -> StudySummary | None:
    """None until a trial is complete."""
    trials = browse.trial_scores(session, sweep_id, name)
    if not trials:
        return None
    scores = np.array([score for _, score in trials])
    # The staircase covers every trial, whichever of them are drawn.
    records = np.flatnonzero(np.diff(np.maximum.accumulate(scores), prepend=-np.inf) > 0)
    best_number, best_score = trials[records[-1]]
    steps = [trials[index] for index in records[_evenly(len(records), MAX_POINTS)]]
    shown = [trials[index] for index in _evenly(len(trials), MAX_POINTS)]

    params = browse.trial_params(session, sweep_id, name, [best_number, *(number for number, _ in shown)])
    scored = [(params[number], score) for number, score in shown]
    unscored = browse.unscored_params(session, sweep_id, name, MAX_POINTS) if shown == trials else []
    trainings = browse.trial_trainings(session, sweep_id, name, [number for number, _ in shown])
    curves = browse.trial_curves(session, sweep_id, name, MAX_CURVES) if sampler == "gradient" else {}
    return StudySummary(
        complete=len(trials),
        drawn=len(shown),
        best_number=best_number,
        best_score=best_score,
        best_params=params[best_number],
        history=Plot(
            Scale("trial", integer=True),
            Scale(score_title),
            [Dots(shown), Steps([*steps, (trials[-1][0], best_score)])],
        ),
        importance=importance(sampler, scored, unscored, [trainings[number] for number, _ in shown]),
        against=_against(spec, scored, score_title),
        losses={
            number: Plot(Scale("step", integer=True), Scale("loss"), [Dots(list(enumerate(curve, 1)))])
            for number, curve in curves.items()
        },
    )


def _against(
    spec: Mapping[str, Any], scored: Sequence[tuple[Params, float]], score_title: str
) -> dict[str, Plot | Lanes]:
    """The score against each dimension. Temperatures that were fitted for each head have no one value to draw."""
    dots: dict[str, list[tuple[Any, float]]] = {}
    for params, score in scored:
        for name, value in in_effect(params).items():
            if not isinstance(value, list):
                dots.setdefault(name, []).append((value, score))
    taus = [name for name in dots if name.startswith("tau.")]
    names = [name for name in dots if name not in taus or len(taus) <= MAX_TAU_CHARTS]
    charts = {}
    for name, values in searched_values(spec, names).items():
        title = "abandonment p" if name == "abandonment" else name
        charts[title] = _chart(dots[name], values, title, score_title)
    return charts


def _chart(points: list[tuple[Any, float]], values: Values, title: str, score_title: str) -> Plot | Lanes:
    tried = [value for value, _ in points]
    if not all(type(value) in (int, float) for value in tried):
        return Lanes(Scale(score_title, ticks=4), _choices(points))
    log = spans_decades(tried)
    if isinstance(values, Numbers) and not values.values:
        log = values.log and min(tried) > 0
    across = Scale(title, log=log, integer=all(isinstance(value, int) for value in tried))
    return Plot(across, Scale(score_title), [Dots(points)])


def _choices(points: list[tuple[Any, float]]) -> list[Lane]:
    """The choice with the highest score comes first."""
    scores: dict[str, list[float]] = {}
    for choice, score in sorted(points, key=lambda point: -point[1]):
        scores.setdefault(flow(choice), []).append(score)
    return [Lane(name, dots=dots) for name, dots in scores.items()]


def _evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)

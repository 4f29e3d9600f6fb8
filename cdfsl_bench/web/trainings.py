"""What a sweep's page says about the trainings of one study."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.charts import Line, Plot, Scale, spans_decades
from cdfsl_bench.records.result import ON_SOURCE
from cdfsl_bench.records.text import flow
from cdfsl_bench.store.tables import TrainingRow

TRAININGS_A_PAGE = 20
# The first rows of the table, and their lines, get the style sheet's `hue0` and so on.
HUES = 5


@dataclass(frozen=True)
class Training:
    row: TrainingRow
    # As this study sees it: stopped, even if it went on for another.
    state: str
    # (epoch, value)
    losses: list[tuple[int, float]]
    accuracies: list[tuple[int, float]]
    # Those that not all trainings share.
    settings: str
    # Why the scheduler stopped or spared it.
    reason: str

    @property
    def ended_early(self) -> bool:
        return self.state in ("stopped", "diverged", "failed")


@dataclass(frozen=True)
class Trainings:
    # Those that ended early come last; otherwise the most accurate come first.
    ranked: list[Training]
    # One page of them.
    rows: list[Training]
    last: int
    hues: dict[int, int]
    states: Counter[str]
    shared_settings: str
    loss: Plot
    accuracy: Plot


def arrange_trainings(
    stored: Sequence[TrainingRow], study: str, page: int, needed_by: dict[str, str] | None
) -> Trainings | None:
    """Those that the study asked for, and those that only the table's rows need. Without a search, `study` is "".

    Under a scheduler, `needed_by` names the row of the table that needs a checkpoint.
    """
    own = [row for row in stored if study in row.studies or not row.studies]
    if not own:
        return None
    settings = [row.settings | {"seed": row.seed} for row in own]
    shared = {
        name: value
        for name, value in settings[0].items()
        if all(each.get(name) == value for each in settings)
    }
    ranked = [
        _training(row, study, {name: value for name, value in each.items() if name not in shared}, needed_by)
        for row, each in zip(own, settings, strict=True)
    ]
    ranked.sort(key=lambda each: (each.ended_early, -each.accuracies[-1][1] if each.accuracies else math.inf))
    rows = ranked[(page - 1) * TRAININGS_A_PAGE : page * TRAININGS_A_PAGE]
    hues = {each.row.id: hue for hue, each in enumerate(rows[:HUES])}
    losses, accuracies = [], []
    # The coloured lines come last, and so lie on top.
    for each in sorted(ranked, key=lambda each: each.row.id in hues):
        name, hue = f"{each.row.name}: {each.state}", hues.get(each.row.id)
        if each.losses:
            losses.append(Line(name, each.losses, hue, each.ended_early))
        if each.accuracies:
            accuracies.append(Line(name, each.accuracies, hue, each.ended_early))
    epochs = Scale("epoch", integer=True)
    explodes = spans_decades([loss for each in ranked for _, loss in each.losses])
    return Trainings(
        ranked=ranked,
        rows=rows,
        last=math.ceil(len(ranked) / TRAININGS_A_PAGE),
        hues=hues,
        states=Counter(each.state for each in ranked),
        shared_settings=flow(shared)[1:-1],
        loss=Plot(epochs, Scale("loss", log=explodes), losses),
        accuracy=Plot(epochs, Scale("accuracy (%)"), accuracies),
    )


def _training(
    row: TrainingRow, study: str, settings: dict[str, Any], needed_by: dict[str, str] | None
) -> Training:
    scored_on = study or ON_SOURCE
    return Training(
        row,
        "stopped" if study in row.stopped_for else row.state,
        [(each["epoch"], each["loss"]) for each in row.figures],
        [
            (each["epoch"], each["accuracy"][scored_on])
            for each in row.figures
            if scored_on in each["accuracy"]
        ],
        flow(settings)[1:-1],
        _reason(row, study, needed_by),
    )


def _reason(row: TrainingRow, study: str, needed_by: dict[str, str] | None) -> str:
    if study in row.stopped_for:
        return "its accuracy fell outside the best third of the trainings that had come as far"
    if needed_by is None or row.state != "complete":
        return ""
    if row.weights_key in needed_by:
        return f"spared, since the row {needed_by[row.weights_key]} needs it"
    return (
        "in the best third whenever it was judged"
        if study in row.studies
        else "not judged: its first seed was"
    )

"""What a `vary` shows: accuracy against its options, for each data set."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.text import file_stems, flow, walk
from cdfsl_bench.report.table.ranking import compare
from cdfsl_bench.report.table.table import Cell, Column, Table
from cdfsl_bench.stats.intervals import Estimate

# Values that span this factor, as learning rates do, get a logarithmic axis.
LOGARITHMIC = 100
MOST_LABELS = 7


@dataclass(frozen=True)
class Varied:
    """An option's values in the order in which they are drawn, and where each lies on an axis."""

    title: str
    places: dict[str, float]
    # Whether there are values between them, so that a line may join them.
    continuous: bool

    def ticks(self) -> dict[float, str]:
        """The labels that have room."""
        ticks: dict[float, str] = {}
        span = max(self.places.values()) - min(self.places.values())
        room = span / MOST_LABELS if self.continuous else 0
        for label, place in self.places.items():
            if not ticks or place - max(ticks) >= room:
                ticks[place] = label
        return ticks


@dataclass(frozen=True)
class Point:
    cell: Cell
    # The first option's value, and the others'.
    across: str
    down: str
    # The paired difference to the reference; None for the reference itself.
    gap: Estimate | None

    @property
    def accuracy(self) -> float:
        return self.cell.accuracy.mean

    @property
    def reach(self) -> float:
        """Half the length of its bar, which is 0 where it has no paired ±data."""
        return (self.gap.ci_data or 0) if self.gap else 0


@dataclass(frozen=True)
class Curve:
    """With `down`, several options were varied, and it is drawn as a heat map."""

    name: str
    across: Varied
    down: Varied | None
    points: dict[Column, list[Point]]

    @property
    def title(self) -> str:
        return f"{self.name}: accuracy against {self.across.title}" + (
            f" and {self.down.title}" if self.down else ""
        )

    @property
    def legend(self) -> str:
        if self.down:
            return (
                "Colour is the paired difference to the framed cell: blue above it, red below. "
                "A star marks a difference beyond its 95% interval over episodes and images."
            )
        legend = (
            "A bar is the 95% interval, over episodes and images, of the paired difference to the hollow point, "
            "so one that misses the dashed line is a gain or a loss."
        )
        gaps = [point.gap for points in self.points.values() for point in points if point.gap]
        if any(gap.ci_data is None for gap in gaps):
            legend += " A point without a bar has no such interval."
        return legend


def curves(table: Table) -> list[Curve]:
    families = defaultdict(list)
    for cell in table.cells:
        if varied := cell.entry.varied:
            families[cell.origins[0], varied["method"], *varied["values"]].append(cell)
    names = [name for _, name, *_ in families]
    return [
        _curve(name if names.count(name) == 1 else f"{name} ({origin})", options, cells, table)
        for (origin, name, *options), cells in families.items()
    ]


def curve_files(table: Table) -> dict[str, Curve]:
    """By file name, in ASCII so that any LaTeX can include it."""
    found = curves(table)
    stems = file_stems(f"curve-{each.name.encode('ascii', 'replace').decode()}" for each in found)
    return {f"{stem}.pdf": each for stem, each in zip(stems, found, strict=True)}


def reference_point(points: list[Point]) -> Point:
    return next(point for point in points if point.gap is None)


def _curve(name: str, options: list[str], cells: list[Cell], table: Table) -> Curve:
    def values(cell: Cell) -> tuple[Any, Any]:
        assert cell.entry.varied is not None
        first, *others = cell.entry.varied["values"].values()
        return first, others[0] if len(others) == 1 else others

    across = _varied(options[:1], [values(cell)[0] for cell in cells])
    down = _varied(options[1:], [values(cell)[1] for cell in cells]) if options[1:] else None
    points = {}
    for column in table.columns:
        if here := [cell for cell in cells if cell.column is column]:
            plain = min(here, key=_changes)
            found = []
            for cell in here:
                first, others = values(cell)
                gap = None if cell is plain else compare(cell.row, cell.runs, plain.row, plain.runs)
                found.append(Point(cell, _label(first), _label(others), gap))
            points[column] = sorted(found, key=lambda point: across.places[point.across])
    return Curve(name, across, down, points)


def _changes(cell: Cell) -> int:
    """The reference is the row that changes least, such as p = 0 or τ = 1, or else the first."""
    options = options_of(cell.method).items()
    changed = [each for name, each in options if name not in OPTIONS or each != OPTIONS[name].default]
    return len(list(walk(changed)))


def _varied(options: list[str], values: list[Any]) -> Varied:
    title = ", ".join(map(_title, options))
    if not all(type(each) in (int, float) for each in values):
        return Varied(
            title, {label: at for at, label in enumerate(dict.fromkeys(map(_label, values)))}, False
        )
    logarithmic = min(values) > 0 and max(values) / min(values) >= LOGARITHMIC
    return Varied(
        title, {_label(each): math.log10(each) if logarithmic else each for each in sorted(values)}, True
    )


def _label(value: Any) -> str:
    return flow(value, 12)


def _title(option: str) -> str:
    name, _, block = option.partition(".")
    if name == "tau" and block:
        return "τ in every block" if block == "all" else f"τ in block {block}"
    return "abandonment p" if option == "abandonment" else option

"""The geometry of the charts. Positions are percentages, so text keeps its size at any width."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cdfsl_bench.records.text import flow

MARGIN = 0.05


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]
    log: bool = False

    def at(self, value: float) -> float:
        """Percent of the way from the low end."""
        if self.log:
            return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def axis_over(values: Iterable[float], *, integer: bool = False, ticks: int = 5) -> Axis:
    """An axis a little wider than the values, with round ticks."""
    known = list(values) or [0.0]
    low, high = min(known), max(known)
    room = (high - low) * MARGIN
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-11):
        room = abs(low) if 1e-11 < abs(low) < 0.01 else 1.0
    low, high = low - room, high + room
    found = MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=integer).tick_values(low, high)
    return Axis(low, high, tuple(round(float(tick), 13) + 0.0 for tick in found if low <= tick <= high))


def log_axis_over(values: Sequence[float]) -> Axis:
    """For positive values. Its ticks are powers of ten, with 2 and 5 between them where those are too few."""
    room = (max(values) / min(values)) ** MARGIN if max(values) > 1.01 * min(values) else 2
    low, high = min(values) / room, max(values) * room
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    finer = [
        tick for power in powers for digit in (1, 2, 5) if low <= (tick := float(f"{digit}e{power}")) <= high
    ]
    decades = [10.0**power for power in powers if 10.0**power >= low]
    if len(finer) < 2:
        return Axis(low, high, axis_over(values, ticks=3).ticks, log=True)
    ticks = finer if len(finer) <= 6 else decades[:: math.ceil(len(decades) / 5)]
    return Axis(low, high, tuple(ticks), log=True)


def spans_decades(values: Sequence[float]) -> bool:
    """Whether a linear axis would crowd most of the values at its low end."""
    return bool(values) and 0 < 100 * min(values) <= max(values) * (1 + 1e-9)


@dataclass(frozen=True)
class Plot:
    """`dots` and `line` are SVG paths in a box of 100 by 100."""

    x: Axis
    y: Axis
    dots: str
    line: str
    count: int


def scatter(
    points: list[tuple[float, float]],
    steps: list[tuple[float, float]] | None = None,
    *,
    integer: bool = False,
    log: bool = False,
) -> Plot:
    """Dots, and a staircase through `steps`. `integer` and `log` are about the horizontal axis."""
    steps = steps or []
    across = [point[0] for point in points + steps]
    x = log_axis_over(across) if log else axis_over(across, integer=integer)
    y = axis_over(point[1] for point in points + steps)
    dots = "".join(f"M{x.at(a)} {100 - y.at(b):.2f}h0" for a, b in points)
    line = "".join(
        ("H{}V{:.2f}" if index else "M{} {:.2f}").format(x.at(a), 100 - y.at(b))
        for index, (a, b) in enumerate(steps)
    )
    return Plot(x, y, dots, line, len(points))


@dataclass(frozen=True)
class Strips:
    """For each choice, its dots along `x` as an SVG path. The choice with the highest comes first."""

    x: Axis
    dots: dict[str, str]


def strips(points: list[tuple[Any, float]]) -> Strips:
    x = axis_over((value for _, value in points), ticks=4)
    dots: dict[str, str] = {}
    for choice, value in sorted(points, key=lambda point: -point[1]):
        dots[flow(choice)] = dots.get(flow(choice), "") + f"M{x.at(value)} 50h0"
    return Strips(x, dots)


@dataclass(frozen=True)
class Lines:
    x: Axis
    y: Axis
    # For each series that has points, by its key: an SVG path, and the place where that ends.
    paths: dict[int, tuple[str, float, float]]


def lines(series: dict[int, list[tuple[int, float]]], *, log: bool = False) -> Lines:
    """Over whole numbers. `log` is about the vertical axis."""
    across = {step for points in series.values() for step, _ in points}
    values = [value for points in series.values() for _, value in points]
    x, y = axis_over(across, integer=True), log_axis_over(values) if log else axis_over(values)
    left = {step: x.at(step) for step in across}
    paths = {}
    for key, points in series.items():
        if places := [(left[step], 100 - y.at(value)) for step, value in points]:
            paths[key] = ("M" + "L".join(f"{a:.1f} {b:.1f}" for a, b in places), *places[-1])
    return Lines(x, y, paths)


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)

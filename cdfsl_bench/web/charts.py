"""The geometry of the charts. Positions are percentages, so text keeps its size at any width."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

MARGIN = 0.05


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]

    def at(self, value: float) -> float:
        """Percent of the way from the low end."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def axis_over(values: Iterable[float], *, integer: bool = False, ticks: int = 5) -> Axis:
    """An axis a little wider than the values, with round ticks."""
    known = list(values) or [0.0]
    low, high = min(known), max(known)
    room = (high - low) * MARGIN if high - low > 1e-6 else 1.0
    low, high = low - room, high + room
    found = MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=integer).tick_values(low, high)
    return Axis(low, high, tuple(round(float(tick), 10) + 0.0 for tick in found if low <= tick <= high))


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
) -> Plot:
    """Dots, and a staircase through `steps`."""
    steps = steps or []
    x = axis_over((point[0] for point in points + steps), integer=integer)
    y = axis_over(point[1] for point in points + steps)
    dots = "".join(f"M{x.at(a)} {100 - y.at(b):.2f}h0" for a, b in points)
    line = "".join(
        ("H{}V{:.2f}" if index else "M{} {:.2f}").format(x.at(a), 100 - y.at(b))
        for index, (a, b) in enumerate(steps)
    )
    return Plot(x, y, dots, line, len(points))


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)

"""A chart's scales, and the limits and ticks that they take for its values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

MARGIN = 0.05


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    # By tick.
    labels: Mapping[float, str]
    log: bool

    def share(self, value: float) -> float:
        """Of the way from the low end."""
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def at(self, value: float) -> float:
        """In percent from the low end."""
        return round(100 * self.share(value), 2)

    def down(self, value: float) -> float:
        """In percent from the high end."""
        return round(100 - 100 * self.share(value), 2)


@dataclass(frozen=True)
class Scale:
    title: str
    log: bool = False
    integer: bool = False
    # Whether its values are differences.
    signed: bool = False
    ticks: int = 5
    # By place, instead of round numbers.
    labels: Mapping[float, str] | None = None
    # Values that are in view whatever the chart holds.
    includes: Sequence[float] = ()

    @classmethod
    def of_names(cls, title: str, names: Sequence[str]) -> "Scale":
        """They lie at 0, 1, 2 and so on."""
        return cls(title, labels=dict(enumerate(names)), includes=(-0.4, len(names) - 0.6))

    @property
    def caption(self) -> str:
        return f"{self.title}, log scale" if self.log else self.title

    def over(self, values: Sequence[float]) -> Axis:
        values = [*values, *self.includes]
        low, high, ticks = _log_span(values) if self.log else _span(values, self.integer, self.ticks)
        return Axis(low, high, self.labels or {tick: self._label(tick) for tick in ticks}, self.log)

    def _label(self, tick: float) -> str:
        label = f"{tick:+.10g}" if self.signed and tick else f"{tick:.10g}"
        return label.replace("-", "−", 1) if tick < 0 else label


def _span(values: Iterable[float], integer: bool, ticks: int) -> tuple[float, float, list[float]]:
    """Limits a little wider than the values, and round ticks."""
    known = list(values) or [0.0]
    low, high = min(known), max(known)
    room = (high - low) * MARGIN
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-11):
        room = abs(low) if 1e-11 < abs(low) < 0.01 else 1.0
    low, high = low - room, high + room
    found = MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=integer).tick_values(low, high)
    return low, high, [round(float(tick), 13) + 0.0 for tick in found if low <= tick <= high]


def _log_span(values: Sequence[float]) -> tuple[float, float, list[float]]:
    """For positive values. Its ticks are powers of ten, with 2 and 5 between them where those are too few."""
    room = (max(values) / min(values)) ** MARGIN if max(values) > 1.01 * min(values) else 2
    low, high = min(values) / room, max(values) * room
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    finer = [
        tick for power in powers for digit in (1, 2, 5) if low <= (tick := float(f"{digit}e{power}")) <= high
    ]
    decades = [10.0**power for power in powers if 10.0**power >= low]
    if len(finer) < 2:
        _, _, ticks = _span(values, integer=False, ticks=3)
        return low, high, ticks
    return low, high, finer if len(finer) <= 6 else decades[:: math.ceil(len(decades) / 5)]


def spans_decades(values: Sequence[float]) -> bool:
    """Whether a linear axis would crowd most of the values at its low end."""
    return bool(values) and 0 < 100 * min(values) <= max(values) * (1 + 1e-9)

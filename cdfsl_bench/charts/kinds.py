"""The four kinds of chart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from cdfsl_bench.charts.axes import Axis, Scale
from cdfsl_bench.charts.series import Series
from cdfsl_bench.stats.intervals import Estimate


class Band(NamedTuple):
    """Shades a plot from `start` to its right edge."""

    start: float
    name: str


@dataclass(frozen=True)
class Plot:
    """Later series lie on top. `level` is a dashed line to compare with."""

    kind: ClassVar[str] = "plot"
    across: Scale
    up: Scale
    series: Sequence[Series]
    title: str = ""
    level: float | None = None
    band: Band | None = None

    @cached_property
    def x(self) -> Axis:
        return self.across.over([x for each in self.series for x, _ in each.points])

    @cached_property
    def y(self) -> Axis:
        values = [y for each in self.series for _, y in each.points]
        if self.level is not None:
            values.append(self.level)
        return self.up.over(values)


@dataclass(frozen=True)
class Lane:
    """A difference with its two intervals, or a dot for each of many values. `apart` rules it off from those above."""

    name: str
    difference: Estimate | None = None
    dots: Sequence[float] = ()
    apart: bool = False

    @property
    def values(self) -> Sequence[float]:
        if self.difference is None:
            return self.dots
        reach = max(self.difference.ci_data or 0, self.difference.ci_episodes)
        return self.difference.mean - reach, self.difference.mean + reach


@dataclass(frozen=True)
class Lanes:
    """Named rows along one axis."""

    kind: ClassVar[str] = "lanes"
    across: Scale
    lanes: Sequence[Lane]
    title: str = ""

    @cached_property
    def x(self) -> Axis:
        return self.across.over([value for lane in self.lanes for value in lane.values])


@dataclass(frozen=True)
class Bars:
    """Named values from 0 to `full`, each printed in the `format` of `str.format`."""

    kind: ClassVar[str] = "bars"
    values: Mapping[str, float]
    full: float
    format: str
    title: str = ""


@dataclass(frozen=True)
class Patch:
    """`shade` runs from -1, red, to 1, blue. `note` and `link` are as in a `Mark`."""

    text: str
    shade: float
    framed: bool = False
    note: str = ""
    link: str = ""


@dataclass(frozen=True)
class HeatMap:
    kind: ClassVar[str] = "heat_map"
    across: str
    down: str
    columns: Sequence[str]
    rows: Sequence[str]
    # By row and column.
    patches: Mapping[tuple[str, str], Patch]
    title: str = ""


Chart = Plot | Lanes | Bars | HeatMap


@dataclass(frozen=True)
class Grid:
    """Charts that are printed as one figure. The sizes are a plot's, in inches; other kinds take what they need."""

    rows: Sequence[Sequence[Chart]]
    width: float
    height: float = 2.2

    @classmethod
    def of(
        cls, groups: Sequence[Sequence[Chart]], most_across: int, width: float, height: float = 2.2
    ) -> "Grid":
        """Each group starts a row, unless all fit in one."""
        if sum(map(len, groups)) <= most_across:
            groups = [[chart for group in groups for chart in group]]
        rows = [group[at : at + most_across] for group in groups for at in range(0, len(group), most_across)]
        return cls(rows, width, height)

    @property
    def charts(self) -> list[Chart]:
        return [chart for row in self.rows for chart in row]

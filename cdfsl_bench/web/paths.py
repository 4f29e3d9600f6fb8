"""Series as SVG paths in a box of 100 by 100, which a page stretches to any width while its text keeps its size."""

from collections.abc import Sequence

from cdfsl_bench.charts import Lanes, Plot
from cdfsl_bench.charts.series import Point


def dots_path(points: Sequence[Point], plot: Plot) -> str:
    return "".join(f"M{plot.x.at(x)} {plot.y.down(y)}h0" for x, y in points)


def lane_path(values: Sequence[float], chart: Lanes) -> str:
    return "".join(f"M{chart.x.at(value)} 50h0" for value in values)


def steps_path(points: Sequence[Point], plot: Plot) -> str:
    start = f"M{plot.x.at(points[0][0])} {plot.y.down(points[0][1])}"
    return start + "".join(f"H{plot.x.at(x)}V{plot.y.down(y)}" for x, y in points[1:])


def line_path(points: Sequence[Point], plot: Plot) -> str:
    across, up = plot.x.share, plot.y.share
    return "M" + "L".join(f"{100 * across(x):.1f} {100 - 100 * up(y):.1f}" for x, y in points)

"""A curve as a figure: a panel for each data set, and a row of panels for each number of shots."""

import textwrap
from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cdfsl_bench.report.table.curves import Curve, Point, Scale, reference_point
from cdfsl_bench.report.table.table import Column

PANELS_ACROSS = 5
BLUE, GREY = "#0072B2", "#777777"
# In inches.
PANEL_WIDTH, PANEL_HEIGHT, CELL_WIDTH, CELL_HEIGHT = 1.4, 0.95, 0.42, 0.2


def curve_figure(curve: Curve) -> Figure:
    grid = _grid(list(curve.points))
    across = max(map(len, grid))
    width, height = PANEL_WIDTH, PANEL_HEIGHT if curve.across.continuous else PANEL_HEIGHT + 0.35
    if curve.down:
        width = max(width, 0.5 + CELL_WIDTH * len(curve.across.places))
        height = 0.6 + CELL_HEIGHT * len(curve.down.places)
    figure = Figure((max(width * across, 3) + 0.3, height * len(grid) + 0.35), layout="constrained")
    for row, columns in enumerate(grid):
        for place, column in enumerate(columns):
            axes = figure.add_subplot(len(grid), across, row * across + place + 1)
            name = textwrap.fill(f"{column.label} (source)" if column.role == "source" else column.label, 22)
            axes.set_title(f"{name}, {column.protocol.shots}-shot", fontsize=7, pad=3)
            axes.tick_params(labelsize=6.5, length=2, pad=1.5)
            if curve.down:
                _heat_map(axes, curve.points[column], curve.across, curve.down)
            else:
                _line(axes, curve.points[column], curve.across)
    figure.supxlabel(curve.across.title, fontsize=8)
    figure.supylabel(curve.down.title if curve.down else "Accuracy (%)", fontsize=8)
    return figure


def _grid(columns: list[Column]) -> list[list[Column]]:
    shapes = defaultdict(list)
    for column in sorted(columns, key=lambda column: (column.protocol.ways, column.protocol.shots)):
        shapes[column.protocol.ways, column.protocol.shots].append(column)
    rows = list(shapes.values())
    if len(columns) <= PANELS_ACROSS:
        return [[column for row in rows for column in row]]
    return [row[at : at + PANELS_ACROSS] for row in rows for at in range(0, len(row), PANELS_ACROSS)]


def _line(axes: Axes, points: list[Point], scale: Scale) -> None:
    reference, ticks = reference_point(points), scale.ticks()
    axes.axhline(reference.accuracy, color=GREY, linewidth=0.6, linestyle="--")
    axes.errorbar(
        [scale.places[point.across] for point in points],
        [point.accuracy for point in points],
        [point.reach for point in points],
        fmt="o-" if scale.continuous else "o",
        color=BLUE,
        markersize=3,
        linewidth=0.9,
    )
    axes.plot(
        scale.places[reference.across], reference.accuracy, "o", color=BLUE, mfc="white", ms=4, zorder=3
    )
    axes.margins(x=0.08)
    axes.locator_params("y", nbins=4)
    _label_across(axes, ticks)


def _heat_map(axes: Axes, points: list[Point], across: Scale, down: Scale) -> None:
    columns, rows = list(across.places), list(down.places)
    gaps = [[float("nan")] * len(columns) for _ in rows]
    for point in points:
        x, y = columns.index(point.across), rows.index(point.down)
        gaps[y][x] = point.gap.mean if point.gap else 0
        star = "*" if point.gap and point.gap.sign else ""
        axes.text(x, y, f"{point.accuracy:.1f}{star}", ha="center", va="center", fontsize=6.5)
        if point.gap is None:
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=0.9, clip_on=False))
    # The darkest colours stay unused, so that black figures can be read on every cell.
    reach = 1.7 * max([1, *(abs(point.gap.mean) for point in points if point.gap)])
    axes.pcolormesh(
        range(len(columns)), range(len(rows)), gaps, cmap="RdBu", vmin=-reach, vmax=reach, zorder=0
    )
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    _label_across(axes, dict(enumerate(columns)))


def _label_across(axes: Axes, ticks: dict[float, str]) -> None:
    angle, side = (30, "right") if max(map(len, ticks.values())) > 5 else (0, "center")
    axes.set_xticks(
        list(ticks), [textwrap.fill(label, 16) for label in ticks.values()], rotation=angle, ha=side
    )

"""A grid of charts as one figure, with what its panels share said once."""

import textwrap
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdfsl_bench.charts import panels
from cdfsl_bench.charts.kinds import Bars, Chart, Grid, HeatMap, Lanes, Plot
from cdfsl_bench.charts.series import Line, Marks
from cdfsl_bench.charts.style import BLUE, GREY, RED, STYLE, file_of

# In inches.
LEAST_WIDTH, MARGIN, NAMES_WIDTH, TEXT_HEIGHT, LETTER_WIDTH = 3.3, 0.35, 1.3, 0.14, 0.07
PATCH_HEIGHT = 0.2


def print_grid(grid: Grid, kind: str) -> bytes:
    return file_of(figure_of(grid), kind)


@matplotlib.rc_context(STYLE)
def figure_of(grid: Grid) -> Figure:
    across = max(map(len, grid.rows))
    width, height = map(max, zip(*(_size(chart, grid) for chart in grid.charts), strict=True))
    whole_width = max(width * across + MARGIN, LEAST_WIDTH)
    if any(isinstance(chart, Lanes) for chart in grid.charts):
        whole_width += NAMES_WIDTH
    figure = Figure((whole_width, height * len(grid.rows) + MARGIN), layout="constrained")
    drawn = []
    for down, row in enumerate(grid.rows):
        for place, chart in enumerate(row):
            axes = figure.add_subplot(len(grid.rows), across, down * across + place + 1)
            _draw(axes, chart)
            letters = int(width / LETTER_WIDTH) + 2
            axes.set_title(
                textwrap.fill(chart.title, letters, max_lines=4, placeholder="…"), fontsize=7, pad=3
            )
            axes.tick_params(labelsize=7, length=2, pad=1.5)
            if place and _lane_names(chart) and _lane_names(chart) == _lane_names(row[place - 1]):
                axes.tick_params(labelleft=False)
            drawn.append(axes)
    _title_axes(figure, drawn, grid.charts)
    _add_legend(figure, _legend_entries(grid.charts))
    return figure


def _draw(axes: Axes, chart: Chart) -> None:
    match chart:
        case Plot():
            panels.draw_plot(axes, chart)
        case Lanes():
            panels.draw_lanes(axes, chart)
        case Bars():
            panels.draw_bars(axes, chart)
        case HeatMap():
            panels.draw_heat_map(axes, chart)


def _size(chart: Chart, grid: Grid) -> tuple[float, float]:
    match chart:
        case Plot():
            return grid.width, grid.height
        case Lanes():
            lines = max(len(panels.wrapped(name).split("\n")) for name in _lane_names(chart))
            return grid.width, 0.6 + len(chart.lanes) * TEXT_HEIGHT * (1 + lines)
        case Bars():
            return grid.width, 0.5 + 0.3 * len(chart.values)
        case HeatMap():
            letters = max(len(patch.text) for patch in chart.patches.values())
            width = 0.5 + LETTER_WIDTH * (letters + 1) * len(chart.columns)
            return max(grid.width, width), 0.6 + PATCH_HEIGHT * len(chart.rows)


def _lane_names(chart: Chart) -> list[str]:
    return [lane.name for lane in chart.lanes] if isinstance(chart, Lanes) else []


def _axis_titles(chart: Chart) -> tuple[str, str]:
    match chart:
        case Plot():
            return chart.across.caption, chart.up.caption
        case Lanes():
            return chart.across.caption, ""
        case Bars():
            return "", ""
        case HeatMap():
            return chart.across, chart.down


def _title_axes(figure: Figure, drawn: Sequence[Axes], charts: Sequence[Chart]) -> None:
    across, up = zip(*map(_axis_titles, charts), strict=True)
    for titles, name, for_all in ((across, "xlabel", figure.supxlabel), (up, "ylabel", figure.supylabel)):
        if len(titles) > 1 and len(set(titles)) == 1:
            for_all(titles[0], fontsize="medium")
        else:
            for axes, title in zip(drawn, titles, strict=True):
                axes.set(**{name: title})


def _legend_entries(charts: Sequence[Chart]) -> dict[str, Line2D]:
    entries = {}
    for chart in charts:
        if isinstance(chart, Plot):
            for series in chart.series:
                if isinstance(series, Line | Marks) and series.hue is not None:
                    entries[panels.wrapped(series.name)] = Line2D([], [], **panels.look_of(series.hue))
        elif isinstance(chart, Lanes) and any(lane.difference for lane in chart.lanes):
            entries["95% ±data"] = Line2D([], [], color=GREY, linewidth=panels.DATA_WIDTH)
            for name, colour in {"95% ±episodes": GREY, "gain": BLUE, "loss": RED}.items():
                entries[name] = Line2D([], [], color=colour, linewidth=panels.EPISODES_WIDTH)
    return entries


def _add_legend(figure: Figure, entries: dict[str, Line2D]) -> None:
    """Above the panels, which keep their size."""
    if not entries:
        return
    names = [name.split("\n") for name in entries]
    entry_width = 0.4 + LETTER_WIDTH * max(len(line) for lines in names for line in lines)
    columns = max(1, int(figure.get_figwidth() / entry_width))
    rows = -(-len(names) // columns)
    figure.set_figheight(figure.get_figheight() + rows * TEXT_HEIGHT * (0.3 + max(map(len, names))))
    figure.legend(entries.values(), entries, loc="outside upper center", ncols=columns, columnspacing=1.2)

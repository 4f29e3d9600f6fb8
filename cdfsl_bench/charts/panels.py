"""Each kind of chart, drawn on one panel of a printed figure."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from cdfsl_bench.charts.axes import Axis
from cdfsl_bench.charts.kinds import Bars, HeatMap, Lanes, Plot
from cdfsl_bench.charts.series import Dots, Line, Marks, Steps, tone_of
from cdfsl_bench.charts.style import BLUE, GREY, HUES, MARKERS, TONE_COLOURS

DATA_WIDTH, EPISODES_WIDTH = 0.9, 3
SMALL_TEXT = 6.5
# The darkest colours stay unused, so that black figures can be read on every patch.
DARKEST_SHADE = 1.7


def look_of(hue: int | None) -> dict[str, Any]:
    if hue is None:
        return {"color": GREY, "marker": "o", "markersize": 3}
    return {"color": HUES[hue % len(HUES)], "marker": MARKERS[hue % len(MARKERS)], "markersize": 3}


def wrapped(name: str) -> str:
    """Never cut: namesakes differ only at the end."""
    return textwrap.fill(name, 26)


def draw_plot(axes: Axes, plot: Plot) -> None:
    if plot.band:
        axes.axvspan(plot.band.start, plot.x.high, color="#EEEEEE", zorder=0)
        axes.text(0.99, 0.02, plot.band.name, transform=axes.transAxes, ha="right", fontsize=SMALL_TEXT)
    if plot.level is not None:
        axes.axhline(plot.level, color=GREY, linewidth=0.6, linestyle="--")
    for series in plot.series:
        match series:
            case Dots(points):
                axes.plot(*np.transpose(points), "o", color=BLUE, markersize=3, alpha=0.5)
            case Steps(points):
                axes.step(*np.transpose(points), where="post", color=BLUE)
            case Line(_, points, hue, ended_early):
                style = "--" if ended_early else "-"
                axes.plot(*np.transpose(points), linestyle=style, linewidth=1, **look_of(hue))
            case Marks():
                _draw_marks(axes, series, plot.level or 0)
    _set_across(axes, plot.x)
    axes.set(yscale="log" if plot.y.log else "linear", ylim=(plot.y.low, plot.y.high))
    axes.set_yticks(list(plot.y.labels), list(plot.y.labels.values()))


def draw_lanes(axes: Axes, chart: Lanes) -> None:
    if chart.across.signed:
        axes.axvline(0, color="black", linewidth=0.6)
    for place, lane in enumerate(chart.lanes):
        if lane.apart:
            axes.axhline(place - 0.5, color=GREY, linewidth=0.4, linestyle=":")
        if gap := lane.difference:
            colour = TONE_COLOURS[tone_of(gap)]
            for reach, width in ((gap.ci_data, DATA_WIDTH), (gap.ci_episodes, EPISODES_WIDTH)):
                if reach is not None:
                    axes.hlines(place, gap.mean - reach, gap.mean + reach, colour, linewidth=width)
            axes.plot(gap.mean, place, "|", color="black", markersize=6)
        else:
            axes.plot(lane.dots, [place] * len(lane.dots), "o", color=BLUE, markersize=3, alpha=0.5)
    _set_across(axes, chart.x)
    axes.set_yticks(range(len(chart.lanes)), [wrapped(lane.name) for lane in chart.lanes])
    axes.set_ylim(len(chart.lanes) - 0.5, -0.5)


def draw_bars(axes: Axes, chart: Bars) -> None:
    bars = axes.barh(range(len(chart.values)), list(chart.values.values()), color=BLUE)
    axes.bar_label(bars, fmt=chart.format, padding=2)
    axes.set_yticks(range(len(chart.values)), [wrapped(name) for name in chart.values])
    axes.set_xlim(0, chart.full)
    axes.invert_yaxis()


def draw_heat_map(axes: Axes, chart: HeatMap) -> None:
    shades = np.full((len(chart.rows), len(chart.columns)), np.nan)
    for (row, column), patch in chart.patches.items():
        x, y = chart.columns.index(column), chart.rows.index(row)
        shades[y, x] = patch.shade
        axes.text(x, y, patch.text, ha="center", va="center", fontsize=SMALL_TEXT)
        if patch.framed:
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=0.9, clip_on=False))
    edges = (np.arange(len(names) + 1) - 0.5 for names in (chart.columns, chart.rows))
    axes.pcolormesh(*edges, shades, cmap="RdBu", vmin=-DARKEST_SHADE, vmax=DARKEST_SHADE, zorder=0)
    axes.set_yticks(range(len(chart.rows)), chart.rows)
    axes.invert_yaxis()
    _label_across(axes, dict(enumerate(chart.columns)))


def _draw_marks(axes: Axes, series: Marks, level: float) -> None:
    look = look_of(series.hue)
    if series.joined:
        axes.plot(*np.transpose(series.centres), color=look["color"], linewidth=0.9)
    for mark in series.marks:
        if series.hue is None:
            look["color"] = TONE_COLOURS[mark.tone]
        if series.stems:
            axes.vlines(mark.x, level, mark.y, look["color"], linewidth=0.9)
        face = "white" if mark.tone == "reference" else look["color"]
        axes.errorbar(
            mark.x, mark.y, mark.y_reach or None, mark.x_reach or None, elinewidth=0.7, mfc=face, **look
        )
        if mark.label:
            top = mark.x, max(mark.y, level)
            axes.annotate(
                mark.label, top, (0, 4), textcoords="offset points", ha="center", size=SMALL_TEXT - 1
            )


def _set_across(axes: Axes, axis: Axis) -> None:
    axes.set(xscale="log" if axis.log else "linear", xlim=(axis.low, axis.high))
    _label_across(axes, axis.labels)


def _label_across(axes: Axes, labels: Mapping[float, str]) -> None:
    angle, side = (30, "right") if any(len(label) > 5 for label in labels.values()) else (0, "center")
    axes.set_xticks(
        list(labels), [textwrap.fill(each, 16) for each in labels.values()], rotation=angle, ha=side
    )

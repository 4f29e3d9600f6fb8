"""The charts of an analysis. The first series is always the source, in black."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cdfsl_bench.analysis.pictures import STYLE
from cdfsl_bench.stats.intervals import Estimate

# Okabe and Ito's palette, less the yellow that fades on white. Markers tell the series apart in grey too.
COLOURS = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#D55E00", "#0072B2", "#CC79A7")
MARKERS = "os^DvPX*"
PAGE_INCHES = 6.8


@matplotlib.rc_context(STYLE)
def block_chart(series: Mapping[str, np.ndarray], label: str) -> Figure:
    figure = Figure(figsize=(4.2, 3), layout="constrained")
    axes = figure.subplots()
    for index, values in enumerate(series.values()):
        axes.plot(values, **_look(index))
    axes.set(xlabel="Block", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    _legend(figure, axes.lines, list(series), 3)
    return figure


@matplotlib.rc_context(STYLE)
def similarity_chart(similarities: Mapping[str, float]) -> Figure:
    figure = Figure(figsize=(4.2, 0.8 + 0.3 * len(similarities)), layout="constrained")
    axes = figure.subplots()
    colours = [_look(index + 1)["color"] for index in range(len(similarities))]
    bars = axes.barh(list(similarities), list(similarities.values()), color=colours)
    axes.bar_label(bars, fmt="%.3f", padding=2)
    axes.set(xlabel="CKA to the source", ylabel="Target", xlim=(0, 1))
    axes.invert_yaxis()
    return figure


@matplotlib.rc_context(STYLE)
def ablation_chart(
    variants: Sequence[str],
    changes: Mapping[str, Sequence[Estimate]],
    similarities: Sequence[Sequence[float]],
) -> Figure:
    """`similarities` has one row for each target."""
    figure = Figure(figsize=(PAGE_INCHES, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    places = np.arange(len(variants)) + np.linspace(-0.25, 0.25, len(changes))[:, None]
    handles = _draw_changes(left, places, list(changes.values()), linestyle="none")
    for index, values in enumerate(similarities, start=1):
        right.plot(places[index], values, linestyle="none", **_look(index))
    for axes, label in ((left, "Accuracy minus default (points)"), (right, "CKA to the source")):
        axes.set_xticks(range(len(variants)), [name.replace(" ", "\n") for name in variants])
        axes.set(xlabel="Attention in the last block", ylabel=label)
    _legend(figure, handles, list(changes), 5)
    return figure


@matplotlib.rc_context(STYLE)
def tau_chart(taus: Sequence[float], changes: Mapping[str, Sequence[Sequence[Estimate]]]) -> Figure:
    """A panel for each block. changes: for each data set, (blocks, taus)"""
    depth = len(next(iter(changes.values())))
    columns = min(depth, 4)
    rows = math.ceil(depth / columns)
    figure = Figure(figsize=(PAGE_INCHES, 1 + 1.45 * rows), layout="constrained")
    # Each data set stands a little aside, so that no interval hides another.
    places = np.array(taus) + np.linspace(-0.03, 0.03, len(changes))[:, None] * np.ptp(taus)
    for block in range(depth):
        axes = figure.add_subplot(rows, columns, block + 1, title=f"Block {block}")
        handles = _draw_changes(axes, places, [each[block] for each in changes.values()])
    figure.supxlabel("Temperature τ of that block", fontsize="medium")
    figure.supylabel("Change in accuracy (points)", fontsize="medium")
    _legend(figure, handles, list(changes), 5)
    return figure


@matplotlib.rc_context(STYLE)
def variants_chart(
    names: Sequence[str], similarities: Sequence[Estimate], accuracies: Sequence[Estimate]
) -> Figure:
    figure = Figure(figsize=(PAGE_INCHES, 2.9), layout="constrained")
    places = np.arange(len(names))
    panels = {"Change in CKA to the source": similarities, "Change in accuracy (points)": accuracies}
    for axes, (label, changes) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        _draw_changes(axes, places[None], [changes])
        axes.set_xticks(places, names, rotation=20, horizontalalignment="right")
        axes.set(ylabel=label)
    return figure


def _draw_changes(
    axes: Axes, places: np.ndarray, series: Sequence[Sequence[Estimate]], linestyle: str = "-"
) -> list[Any]:
    axes.axhline(0, color="0.7", linewidth=0.6)
    return [
        axes.errorbar(
            places[index],
            [each.mean for each in changes],
            [each.ci_data or 0 for each in changes],
            elinewidth=0.6,
            linestyle=linestyle,
            **_look(index),
        )
        for index, changes in enumerate(series)
    ]


def _look(index: int) -> dict[str, Any]:
    colour = COLOURS[1 + (index - 1) % (len(COLOURS) - 1)] if index else COLOURS[0]
    return {"color": colour, "marker": MARKERS[index % len(MARKERS)], "markersize": 3, "linewidth": 1}


def _legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], columns: int) -> None:
    figure.legend(handles, names, loc="outside upper center", ncols=columns, columnspacing=1.2)

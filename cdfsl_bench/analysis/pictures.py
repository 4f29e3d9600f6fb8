"""Sheets of images with maps laid over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from cdfsl_bench.charts.style import STYLE, file_of

PANEL_INCHES = 1.3
PHOTO_PIXELS = 320


@dataclass(frozen=True, eq=False)
class Tile:
    """A photo, or a (rows, columns) map over it. `signed` values are drawn alone, with white at zero."""

    title: str
    values: np.ndarray | None = None
    signed: bool = False
    note: str = ""


@dataclass(frozen=True, eq=False)
class Strip:
    label: str
    photo: Image.Image
    panels: Sequence[Tile]


@matplotlib.rc_context(STYLE)
def sheet(rows: Sequence[Strip], title: str = "", dpi: int = 130) -> bytes:
    """A PNG with one panel for each map. Every map has its own colour scale."""
    columns = max(len(row.panels) for row in rows)
    aspect = min(max(rows[0].photo.height / rows[0].photo.width, 0.6), 1.6)
    # Fixed margins in inches: a layout engine would take longer than the network does.
    left, top, side, gap = 0.35, 0.35 if title else 0.05, 0.08, 0.48
    width = left + columns * (PANEL_INCHES + side)
    height = top + len(rows) * (PANEL_INCHES * aspect + gap)
    figure = Figure(figsize=(width, height))
    figure.text(left / width, 1 - 0.1 / height, title, va="top", fontweight="bold")
    for down, row in enumerate(rows):
        bottom = height - top - (down + 1) * (PANEL_INCHES * aspect + gap) + 0.28
        middle = (bottom + PANEL_INCHES * aspect / 2) / height
        figure.text(left / 2 / width, middle, row.label, rotation=90, ha="center", va="center")
        photo = row.photo.copy()
        photo.thumbnail((PHOTO_PIXELS, PHOTO_PIXELS))
        for across, panel in enumerate(row.panels):
            start = left + across * (PANEL_INCHES + side)
            box = start / width, bottom / height, PANEL_INCHES / width, PANEL_INCHES * aspect / height
            _draw(figure.add_axes(box), photo, panel)
    return file_of(figure, "png", dpi)


def _draw(axes: Axes, photo: Image.Image, panel: Tile) -> None:
    axes.set_axis_off()
    axes.set_title(panel.title, pad=2, y=1)
    axes.text(0.5, -0.02, panel.note, transform=axes.transAxes, ha="center", va="top", fontsize=7)
    extent = (0, photo.width, photo.height, 0)
    if panel.values is None:
        axes.imshow(photo, extent=extent)
        return
    reach = float(np.abs(panel.values).max()) or 1.0
    if panel.signed:
        axes.imshow(panel.values, "RdBu_r", vmin=-reach, vmax=reach, extent=extent, interpolation="nearest")
    else:
        axes.imshow(photo.convert("L"), "gray", vmin=0, vmax=255, extent=extent)
        axes.imshow(
            panel.values, "inferno", vmin=0, vmax=reach, alpha=0.65, extent=extent, interpolation="bilinear"
        )

"""A contact sheet of the labelled images whose held-out label disagrees."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cdfsl_bench.cache import Cache
from cdfsl_bench.charts.style import STYLE, file_of
from cdfsl_bench.classifier.reports import Suspect
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.records.data import Preprocessing

MOST_SHOWN, COLUMNS = 30, 6
PANEL_INCHES, CAPTION_INCHES, TITLE_INCHES = 1.8, 0.75, 0.4
CAPTION_LETTERS = 30


@matplotlib.rc_context(STYLE)
def contact_sheet(suspects: Sequence[Suspect], images: ImageSet, cache: Cache) -> bytes:
    """A PNG, the surest first."""
    shown = suspects[:MOST_SHOWN]
    rows = math.ceil(len(shown) / COLUMNS)
    width, height = COLUMNS * PANEL_INCHES, TITLE_INCHES + rows * (PANEL_INCHES + CAPTION_INCHES)
    figure = Figure(figsize=(width, height))
    title = f"{len(shown)} of {len(suspects):,} suspects, the surest first" if shown else "No suspects"
    figure.text(0.01, 1 - 0.1 / height, title, va="top", fontweight="bold")
    if not shown:
        return file_of(figure, "png", dpi=110)
    chosen = images.subset(np.isin(images.paths, [each.image for each in shown]))
    pixels = dict(
        zip(chosen.paths, load_pixels(chosen, Preprocessing(size=192, crop=False), cache), strict=True)
    )
    for index, suspect in enumerate(shown):
        row, column = divmod(index, COLUMNS)
        bottom = height - TITLE_INCHES - row * (PANEL_INCHES + CAPTION_INCHES) - PANEL_INCHES
        axes = figure.add_axes(
            ((column + 0.03) / COLUMNS, bottom / height, 0.94 / COLUMNS, PANEL_INCHES / height)
        )
        axes.imshow(pixels[suspect.image])
        axes.set_axis_off()
        lines = [
            _ending(suspect.image, CAPTION_LETTERS),
            f"labelled {_ending(suspect.label, CAPTION_LETTERS - 9)}",
            f"{suspect.probability:.0%} for {_ending(suspect.predicted, CAPTION_LETTERS - 9)}",
        ]
        axes.text(0, -0.03, "\n".join(lines), transform=axes.transAxes, va="top", fontsize=7)
    return file_of(figure, "png", dpi=110)


def _ending(text: str, letters: int) -> str:
    """Paths and class names differ at their ends."""
    return text if len(text) <= letters else f"…{text[1 - letters :]}"

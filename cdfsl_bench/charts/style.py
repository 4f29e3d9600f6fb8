"""The look of every printed figure."""

import io
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure

STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A name with dollar signs stays text.
    "text.usetex": False,
}
# Okabe and Ito's palette, less the yellow that fades on white. Markers tell the series apart in grey too.
HUES = ("#000000", "#E69F00", "#56B4E9", "#009E73", "#D55E00", "#0072B2", "#CC79A7")
MARKERS = "os^DvPX*"
BLUE, RED, GREY = "#0072B2", "#D55E00", "#777777"
TONE_COLOURS = {"plain": BLUE, "gain": BLUE, "loss": RED, "tie": GREY, "reference": "#000000"}


@matplotlib.rc_context(STYLE)
def file_of(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """`kind` is png or pdf. The same figure gives the same bytes."""
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(content, format=kind, dpi=dpi, metadata={"CreationDate": None})
    return content.getvalue()

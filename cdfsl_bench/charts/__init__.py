"""Every chart is described once, in these terms. `printing` sets it as PDF or PNG, and `charts.html` on a page."""

from cdfsl_bench.charts.axes import Scale, spans_decades
from cdfsl_bench.charts.kinds import Bars, Chart, Grid, HeatMap, Lane, Lanes, Patch, Plot
from cdfsl_bench.charts.series import Dots, Line, Mark, Marks, Steps, tone_of

__all__ = [
    "Bars",
    "Chart",
    "Dots",
    "Grid",
    "HeatMap",
    "Lane",
    "Lanes",
    "Line",
    "Mark",
    "Marks",
    "Patch",
    "Plot",
    "Scale",
    "Steps",
    "spans_decades",
    "tone_of",
]

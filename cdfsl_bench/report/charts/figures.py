"""A table's charts, laid out as the files of `--figures`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cdfsl_bench.charts import Chart, Grid
from cdfsl_bench.charts.printing import print_grid
from cdfsl_bench.records.protocol import Shape
from cdfsl_bench.report.charts.accuracies import cost_chart, shots_chart
from cdfsl_bench.report.charts.curves import curve_chart
from cdfsl_bench.report.charts.differences import difference_charts
from cdfsl_bench.report.charts.source_target import source_target_charts
from cdfsl_bench.report.charts.temperatures import temperature_chart
from cdfsl_bench.report.table.curves import Curve, curve_files
from cdfsl_bench.report.table.labels import tau_grid
from cdfsl_bench.report.table.panels import panels
from cdfsl_bench.report.table.shots import shot_curves
from cdfsl_bench.report.table.table import Table

PANELS_ACROSS, CURVES_ACROSS = 4, 5


def figure_files(table: Table) -> dict[str, bytes]:
    return {name: print_grid(grid, "pdf") for name, grid in figure_grids(table).items()}


def figure_grids(table: Table) -> dict[str, Grid]:
    """By file name. A figure for which the table has no data is left out."""
    # A figure sets the data sets of one shape side by side, even where the whole store's table would not.
    shapes = list(panels(replace(table, scope="sweep")))
    groups: dict[str, Sequence[Sequence[Chart]]] = {
        "differences.pdf": [difference_charts(panel, table.baseline) for panel in shapes],
        "source-target.pdf": [list(source_target_charts(table, panel).values()) for panel in shapes],
        "shots.pdf": [[shots_chart(table, each) for each in shot_curves(table)]],
        "cost.pdf": [
            [chart for each in panel.headings if each.column and (chart := cost_chart(table, each.column))]
            for panel in shapes
        ],
        "tau.pdf": [_temperatures(table)],
    }
    grids = {name: Grid.of(found, PANELS_ACROSS, width=2.2) for name, found in groups.items() if any(found)}
    return grids | {name: _curve_grid(curve) for name, curve in curve_files(table).items()}


def _temperatures(table: Table) -> list[Chart]:
    """Of each winner, and of any other row with too many of them for a note."""
    methods = {
        f"{cell.row.label} for {cell.column.dataset}": cell.method
        for cell in table.cells
        if (cell.step == "tuned" and cell.column.role == "target")
        or (not cell.entry.selection and tau_grid(cell.method.adjustment.tau))
    }
    return [
        temperature_chart(
            dict.fromkeys(range(method.backbone.depth), 1.0) | method.adjustment.tau,
            title,
            method.adjustment.mask_cls_from,
        )
        for title, method in methods.items()
    ]


def _curve_grid(curve: Curve) -> Grid:
    """Small enough to share a page with the table."""
    shapes: dict[Shape, list[Chart]] = defaultdict(list)
    for column in curve.points:
        shapes[column.protocol.shape].append(curve_chart(curve, column))
    height = 0.95 if curve.across.continuous else 1.3
    return Grid.of([shapes[shape] for shape in sorted(shapes)], CURVES_ACROSS, width=1.4, height=height)

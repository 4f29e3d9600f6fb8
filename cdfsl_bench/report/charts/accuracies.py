"""Each row's accuracy against its shots, and against what an episode costs."""

from cdfsl_bench.charts import Mark, Marks, Plot, Scale
from cdfsl_bench.report.table.labels import cost_facts
from cdfsl_bench.report.table.shots import ShotCurves
from cdfsl_bench.report.table.table import Cell, Column, Row, Table

ACCURACY = Scale("accuracy (%)")


def shots_chart(table: Table, curves: ShotCurves) -> Plot:
    series = [
        _series(table, row, [_mark(cell, cell.column.protocol.shots) for cell in cells if cell])
        for row, cells in curves.rows.items()
    ]
    across = Scale("shots", log=True, labels={count: str(count) for count in curves.shots})
    return Plot(across, ACCURACY, series, curves.title)


def cost_chart(table: Table, column: Column) -> Plot | None:
    """None unless two rows were timed."""
    series = [
        _series(
            table,
            row,
            [_mark(cell, cell.seconds, *cost_facts(cell.method.backbone.parameters, cell.seconds))],
        )
        for row in table.rows
        if (cell := table.cell(row, column)) and cell.seconds
    ]
    return Plot(Scale("seconds an episode", log=True), ACCURACY, series, column.title) if series[1:] else None


def _series(table: Table, row: Row, marks: list[Mark]) -> Marks:
    return Marks(marks, row.label + row.mark, hue=table.rows.index(row), joined=len(marks) > 1)


def _mark(cell: Cell, x: float, *facts: str) -> Mark:
    note = ", ".join([f"{cell.row.label}: {cell.accuracy.mean:.2f}", *facts])
    link = f"/results/{cell.entry_ids[0]}"
    return Mark(x, cell.accuracy.mean, y_reach=cell.accuracy.ci_data or 0, note=note, link=link)

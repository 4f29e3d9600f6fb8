"""Accuracy against shots, on each data set that was scored at several."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from cdfsl_bench.report.table.panels import POOL_DETAILS
from cdfsl_bench.report.table.table import Cell, Column, Row, Table

# The usual two need no curve.
FEWEST_COUNTS = 3


@dataclass(frozen=True)
class ShotCurves:
    title: str
    shots: list[int]
    # A cell for each shot count.
    rows: dict[Row, list[Cell | None]]


def shot_curves(table: Table) -> list[ShotCurves]:
    alike: dict[Hashable, list[Column]] = defaultdict(list)
    for column in sorted(table.columns, key=lambda each: each.protocol.shape):
        alike[
            column.dataset, column.protocol.pool, column.protocol.groups, column.setting._replace(shots=0)
        ].append(column)
    return [_curves(table, columns) for columns in alike.values() if len(columns) >= FEWEST_COUNTS]


def _curves(table: Table, columns: list[Column]) -> ShotCurves:
    first = columns[0]
    rows = {row: [table.cell(row, column) for column in columns] for row in table.rows}
    return ShotCurves(
        ", ".join([first.label, *POOL_DETAILS[first.pool], first.protocol.shape.ways_title]),
        [column.protocol.shots for column in columns],
        {row: cells for row, cells in rows.items() if any(cells)},
    )

"""A leaderboard of one episode shape, arranged for the page: sorted lines, and the scales of its plots."""

import math
from collections import defaultdict
from dataclasses import dataclass

from cdfsl_bench.report import Average, Cell, Column, Leaderboard, Row, published_rows
from cdfsl_bench.report.labels import protocol_facts
from cdfsl_bench.report.notes import mark
from cdfsl_bench.web.charts import Axis, axis_over


@dataclass(frozen=True)
class Heading:
    """`key` names it in the address. Without a column, it is the average over the targets."""

    key: str
    label: str
    details: list[str]
    column: Column | None


@dataclass(frozen=True)
class Line:
    row: Row
    mark: str
    selections: list[str]
    # One for each heading.
    values: list[Cell | Average | None]


@dataclass(frozen=True)
class Trade:
    """Source against target accuracy: a point for each row that has both."""

    source: str
    target: str
    x: Axis
    y: Axis
    points: list[tuple[str, float, float]]


@dataclass(frozen=True)
class Table:
    # What every column's protocol has in common.
    facts: list[str]
    headings: list[Heading]
    sort: str
    # By kind of row.
    sections: dict[str, list[Line]]
    # By name and source, an accuracy for each heading.
    published: dict[tuple[str, str], list[float | None]]
    differences: Axis | None
    trade: Trade | None

    @property
    def lines(self) -> list[Line]:
        return [line for lines in self.sections.values() for line in lines]


def lay_out(board: Leaderboard, sort: str | None, ascending: bool) -> Table:
    """A `sort` that the filters have removed gives way to the average, or else the first column."""
    facts = [protocol_facts(column.protocol) for column in board.columns]
    shared = [fact for fact in facts[0] if all(fact in each for each in facts)]
    headings = [_heading(column, shared) for column in board.columns]
    targets = sum(column.role == "target" for column in board.columns)
    if board.averages:
        headings.insert(targets, Heading("average", "Average", [f"{targets} targets"], None))
    keys = [heading.key for heading in headings]
    overall = targets if board.averages else 0
    chosen = sort if sort is not None and sort in ("method", *keys) else keys[overall]

    def order(line: Line) -> tuple[str, float]:
        if chosen == "method":
            return line.row.label.casefold(), 0
        value = line.values[keys.index(chosen)]
        # A row without this column comes last either way.
        return "", value.accuracy.mean if value else math.inf if ascending else -math.inf

    lines = [_line(board, row, headings) for row in board.rows]
    sections: dict[str, list[Line]] = {row.kind: [] for row in board.rows}
    for line in sorted(lines, key=order, reverse=not ascending):
        sections[line.row.kind].append(line)

    published: dict[tuple[str, str], list[float | None]] = defaultdict(lambda: [None] * len(headings))
    for index, heading in enumerate(headings):
        for each in published_rows(board, heading.column) if heading.column else ():
            published[each.name, each.source][index] = each.accuracy

    deltas = [cell.delta for cell in board.cells if cell.delta and cell.baseline != cell.row.label]
    ends = [
        each.mean + side * max(each.ci_data or 0, each.ci_episodes) for each in deltas for side in (-1, 1)
    ]
    has_trade = 0 < targets < len(board.columns) and (targets == 1 or board.averages)
    return Table(
        facts=shared,
        headings=headings,
        sort=chosen,
        sections=sections,
        published=dict(published),
        differences=axis_over([0, *ends]) if ends else None,
        trade=_trade(lines, headings, overall) if has_trade else None,
    )


def _heading(column: Column, shared: list[str]) -> Heading:
    details = ["source"] * (column.role == "source") + ["report pool"] * (column.pool == "report")
    own = [
        fact for fact in protocol_facts(column.protocol) if fact not in shared and fact not in column.label
    ]
    return Heading(f"data:{column.label}", column.label, details + own, column)


def _line(board: Leaderboard, row: Row, headings: list[Heading]) -> Line:
    shots = board.columns[0].protocol.shots
    values = [board.cell(row, each.column) if each.column else board.average(row, shots) for each in headings]
    cells = [value for value in values if isinstance(value, Cell)]
    return Line(row, mark(cells), sorted({cell.selection for cell in cells if cell.selection}), values)


def _trade(lines: list[Line], headings: list[Heading], overall: int) -> Trade | None:
    """The source is the last column."""
    points = [
        (line.row.label + line.mark, source.accuracy.mean, target.accuracy.mean)
        for line in lines
        if (source := line.values[-1]) and (target := line.values[overall])
    ]
    if not points:
        return None
    x, y = (axis_over(float(point[place]) for point in points) for place in (1, 2))
    target_label = headings[overall].label if headings[overall].column else "target average"
    return Trade(headings[-1].label, target_label, x, y, points)

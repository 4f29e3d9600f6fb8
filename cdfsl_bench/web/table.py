"""A leaderboard of one episode shape, arranged for the page: sorted lines, and the scales of its plots."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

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
    # The source comes last. The trade is with the target that is sorted by.
    traded = keys.index(chosen) if chosen in keys[:-1] else overall
    return Table(
        facts=shared,
        headings=headings,
        sort=chosen,
        sections=sections,
        published=dict(published),
        differences=axis_over([0, *ends]) if ends else None,
        trade=_trade(lines, headings[-1], traded, headings[traded])
        if 0 < targets < len(board.columns)
        else None,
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


def _trade(lines: list[Line], source: Heading, place: int, target: Heading) -> Trade | None:
    """Where each target has a winner of its own, the winners' source accuracies stand in other rows."""
    on_source = [value for line in lines if isinstance(value := line.values[-1], Cell)]
    winners = {cell.trial_id: cell for cell in on_source if cell.trial_id is not None}
    points = []
    for line in lines:
        if value := line.values[place]:
            cells = value.cells if isinstance(value, Average) else [value]
            sources = [line.values[-1] or winners.get(cell.trial_id or -1) for cell in cells]
            if all(sources):
                accuracy = fmean(each.accuracy.mean for each in sources if each)
                points.append((line.row.label + line.mark, accuracy, value.accuracy.mean))
    if not points:
        return None
    x, y = axis_over(point[1] for point in points), axis_over(point[2] for point in points)
    points.sort(key=lambda point: -point[2])
    return Trade(source.label, target.label if target.column else "target average", x, y, points)

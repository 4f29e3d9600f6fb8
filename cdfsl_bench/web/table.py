"""What the page adds to a panel: the reader's order, and the scales of its plots."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from cdfsl_bench.report import Average, Cell, Table
from cdfsl_bench.report.table.panels import Heading, Line, Panel, panels
from cdfsl_bench.web.charts import Axis, axis_over


@dataclass(frozen=True)
class SourceAgainstTarget:
    """Source against target accuracy: a point for each row that has both."""

    source: str
    target: str
    x: Axis
    y: Axis
    points: list[tuple[str, float, float]]


@dataclass(frozen=True)
class Arrangement:
    panel: Panel
    sort: str
    differences: Axis | None
    trade: SourceAgainstTarget | None


def arrange(board: Table, sort: str | None, ascending: bool) -> Arrangement:
    """A `sort` that the filters have removed gives way to the average, or else the first column."""
    (panel,) = panels(board)
    headings, targets = panel.headings, sum(column.role == "target" for column in board.columns)
    keys = [heading.key for heading in headings]
    overall = targets if board.averages else 0
    chosen = sort if sort is not None and sort in ("method", *keys) else keys[overall]

    def order(line: Line) -> tuple[str, float]:
        if chosen == "method":
            return line.row.label.casefold(), 0
        value = line.values[keys.index(chosen)]
        # A row without this column comes last either way.
        return "", value.accuracy.mean if value else math.inf if ascending else -math.inf

    sections = {
        title: sorted(each, key=order, reverse=not ascending) for title, each in panel.sections.items()
    }
    deltas = [cell.delta for cell in board.cells if cell.delta and cell.compared]
    ends = [
        each.mean + side * max(each.ci_data or 0, each.ci_episodes) for each in deltas for side in (-1, 1)
    ]
    # The source comes last. The trade is with the target that is sorted by.
    traded = keys.index(chosen) if chosen in keys[:-1] else overall
    has_both = 0 < targets < len(board.columns)
    trade = _trade(panel.lines, headings[-1], traded, headings[traded]) if has_both else None
    return Arrangement(
        replace(panel, sections=sections), chosen, axis_over([0, *ends]) if ends else None, trade
    )


def _trade(lines: list[Line], source: Heading, place: int, target: Heading) -> SourceAgainstTarget | None:
    """Where each target has a winner of its own, the winners' source accuracies stand in other rows."""
    on_source = [value for line in lines if isinstance(value := line.values[-1], Cell)]
    winners = {
        (cell.entry.trial_id, bool(cell.method.metric)): cell
        for cell in on_source
        if cell.entry.trial_id is not None
    }
    points = []
    for line in lines:
        if value := line.values[place]:
            cells = value.cells if isinstance(value, Average) else [value]
            sources = [
                line.values[-1] or winners.get((cell.entry.trial_id or -1, bool(cell.method.metric)))
                for cell in cells
            ]
            if all(sources):
                accuracy = fmean(each.accuracy.mean for each in sources if each)
                points.append((line.row.label + line.row.mark, accuracy, value.accuracy.mean))
    if not points:
        return None
    x, y = axis_over(point[1] for point in points), axis_over(point[2] for point in points)
    points.sort(key=lambda point: -point[2])
    return SourceAgainstTarget(
        source.label, target.label if target.column else "target average", x, y, points
    )

"""The scales of the plots under the leaderboard."""

from dataclasses import dataclass
from statistics import fmean

from cdfsl_bench.report import Average, Cell, Table
from cdfsl_bench.report.table.panels import Heading, Line, Panel
from cdfsl_bench.web.charts import Axis, axis_over


@dataclass(frozen=True)
class SourceAgainstTarget:
    """Source against target accuracy: a point for each row that has both."""

    source: str
    target: str
    x: Axis
    y: Axis
    points: list[tuple[str, float, float]]


def differences_axis(table: Table) -> Axis | None:
    deltas = [cell.delta for cell in table.cells if cell.delta and cell.compared]
    ends = [
        each.mean + side * max(each.ci_data or 0, each.ci_episodes) for each in deltas for side in (-1, 1)
    ]
    return axis_over([0, *ends]) if ends else None


def source_against_target(panel: Panel) -> SourceAgainstTarget | None:
    """With the target that the panel is sorted by, or else the average, or else the first."""
    *targets, source = panel.headings
    if not targets or source.column is None or source.column.role != "source":
        return None
    keys = [heading.key for heading in targets]
    place = next((keys.index(key) for key in (panel.sort, "average") if key in keys), 0)
    return _points(panel.lines, source, place, targets[place])


def _points(lines: list[Line], source: Heading, place: int, target: Heading) -> SourceAgainstTarget | None:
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

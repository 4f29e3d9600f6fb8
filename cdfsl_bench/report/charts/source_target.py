"""What a gain on a target costs on the source's held-out classes."""

from statistics import fmean

from cdfsl_bench.charts import Mark, Marks, Plot, Scale
from cdfsl_bench.report.table.panels import Panel
from cdfsl_bench.report.table.table import Average, Cell, Table


def source_target_charts(table: Table, panel: Panel) -> dict[str, Plot]:
    """By the key of each target's heading, and of their average: a mark for each row that has both accuracies."""
    *targets, source = panel.headings
    if source.column is None or source.column.role != "source":
        return {}
    across = Scale(f"{source.label}, the source (%)")
    charts = {}
    for place, target in enumerate(targets):
        if target.column and target.column.role == "source":
            continue
        if series := _series(table, panel, place):
            name = target.label if target.column else f"target {target}"
            charts[target.key] = Plot(across, Scale("target (%)"), series, f"{name}, {panel.shape}")
    return charts


def _series(table: Table, panel: Panel, place: int) -> list[Marks]:
    """Where each target has a winner of its own, the winners' source accuracies stand in other rows."""
    on_source = [value for line in panel.lines if isinstance(value := line.values[-1], Cell)]
    winners = {_winner_key(cell): cell for cell in on_source if cell.entry.trial_id is not None}
    series = []
    for line in panel.lines:
        if not (value := line.values[place]):
            continue
        cells = value.cells if isinstance(value, Average) else [value]
        found = [line.values[-1] or winners.get(_winner_key(cell)) for cell in cells]
        if all(found):
            sources, name = [each.accuracy for each in found if each], line.row.label + line.row.mark
            x, y = fmean(each.mean for each in sources), value.accuracy.mean
            # They were scored on the same images, so their mean is hardly surer than one of them.
            reach = fmean(each.ci_data or 0 for each in sources)
            mark = Mark(x, y, reach, value.accuracy.ci_data or 0, note=f"{name}: {x:.2f}, {y:.2f}")
            series.append(Marks([mark], name, hue=table.rows.index(line.row)))
    return series


def _winner_key(cell: Cell) -> tuple[int | None, bool]:
    return cell.entry.trial_id, bool(cell.method.metric)

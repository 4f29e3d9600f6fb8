"""Each row's paired difference to the baseline."""

from cdfsl_bench.charts import Lane, Lanes, Scale
from cdfsl_bench.report.table.panels import Panel
from cdfsl_bench.report.table.table import Average, Cell


def difference_charts(panel: Panel, baseline: str) -> list[Lanes]:
    """One for each heading that has a difference, all on one scale."""
    found = {str(heading): _lanes(panel, place) for place, heading in enumerate(panel.headings)}
    ends = [0.0, *(value for lanes in found.values() for lane in lanes for value in lane.values)]
    scale = Scale(f"difference to {baseline} (points)", signed=True, includes=(min(ends), max(ends)))
    return [Lanes(scale, lanes, f"{name}, {panel.shape}") for name, lanes in found.items() if lanes]


def _lanes(panel: Panel, place: int) -> list[Lane]:
    lanes: list[Lane] = []
    for lines in panel.sections.values():
        above = len(lanes)
        for line in lines:
            value = line.values[place]
            if value and value.delta and _is_compared(value):
                starts_section = above > 0 and len(lanes) == above
                lanes.append(Lane(line.row.label + line.row.mark, value.delta, apart=starts_section))
    return lanes


def _is_compared(value: Cell | Average) -> bool:
    return any(cell.compared for cell in value.cells) if isinstance(value, Average) else value.compared

"""The table that papers print: a line for each method; data sets across, with their shots under each."""

from collections import Counter, defaultdict

from cdfsl_bench.report.table.labels import short_backbone
from cdfsl_bench.report.table.notes import footnotes
from cdfsl_bench.report.table.panels import POOL_DETAILS, Panel, panels
from cdfsl_bench.report.table.table import Average, Cell, Row, Table
from cdfsl_bench.report.writers.grid import ColumnGroup, Grid, GridRow, Value, plain_values

INTERVALS = {
    "data": "± is the 95% interval over episodes and over which images are in the pool.",
    "episodes": "± is the 95% interval over episodes only.",
}
AVERAGE = "Average"


def paper_grid(table: Table, interval: str) -> Grid:
    """The source's own classes are left out, as in the field's tables, unless there is nothing else."""
    shapes = list(panels(table))
    one_way = len({column.protocol.ways for column in table.columns}) == 1
    has_targets = any(column.role == "target" for column in table.columns)
    # For each data set, the panel and the place in it of each of its columns.
    datasets: dict[str, list[tuple[Panel, int]]] = defaultdict(list)
    averages = []
    for panel in shapes:
        for place, heading in enumerate(panel.headings):
            if heading.column is None:
                averages.append((panel, place))
            elif heading.column.role == "target" or not has_targets:
                datasets[heading.label].append((panel, place))
    groups = [*datasets.items(), *([(AVERAGE, averages)] if averages else [])]
    places = [place for _, group in groups for place in group]

    def value_at(row: Row, panel: Panel, place: int) -> Cell | Average | None:
        return next((line.values[place] for line in panel.lines if line.row == row), None)

    found = {row: [value_at(row, *place) for place in places] for row in table.rows}
    cells = [each for values in found.values() for each in values if isinstance(each, Cell)]
    names, sections = _stubs(cells), defaultdict(list)
    for row, own in names.items():
        sections[row.ranked_among].append(GridRow(own, [_value(each, interval) for each in found[row]], {}))
    width = len(next(iter(names.values())))
    for key in dict.fromkeys(key for panel in shapes for key in panel.published):
        quoted = [panel.published[key][at] if key in panel.published else None for panel, at in places]
        name, _ = key
        sections["published"].append(GridRow([name, ""][:width], plain_values(quoted), {}))
    columns = [
        ColumnGroup(name, tuple(panel.shape.split()[1] if one_way else panel.shape for panel, _ in group))
        for name, group in groups
    ]
    return Grid(
        "", _caption(table, shapes, cells, interval), ["Method", "Backbone"][:width], columns, dict(sections)
    )


def _stubs(cells: list[Cell]) -> dict[Row, list[str]]:
    backbones = {cell.row: short_backbone(cell.method) for cell in cells}
    if len(set(backbones.values())) == 1:
        return {row: [row.label + row.mark] for row in backbones}
    namesakes = Counter((row.name, backbone) for row, backbone in backbones.items())
    return {
        row: [(row.name if namesakes[row.name, backbone] == 1 else row.label) + row.mark, backbone]
        for row, backbone in backbones.items()
    }


def _value(found: Cell | Average | None, interval: str) -> Value:
    if found is None:
        return Value()
    half = found.accuracy.ci_data if interval == "data" else found.accuracy.ci_episodes
    spread = "±n/a" if half is None else f"±{half:.2f}"
    return Value(f"{found.accuracy.mean:.2f}", spread, isinstance(found, Cell) and found.best)


def _caption(table: Table, shapes: list[Panel], cells: list[Cell], interval: str) -> str:
    ways = {f"{cell.column.protocol.ways}-way" for cell in cells}
    backbones = {short_backbone(cell.method) for cell in cells}
    pools = {", ".join(POOL_DETAILS[cell.column.pool]) for cell in cells}
    facts = [fact for fact in shapes[0].facts if all(fact in panel.facts for panel in shapes)]
    shared = [
        *(ways if len(ways) == 1 else ()),
        *(backbones if len(backbones) == 1 else ()),
        *(fact for fact in facts if not fact.endswith(" px")),
        *(pools if len(pools) == 1 else ()),
    ]
    apart = " under each heading" if len({cell.row.ranked_among for cell in cells}) > 1 else ""
    sentences = [
        f"Accuracy in percent ({', '.join(filter(None, shared))}).",
        INTERVALS[interval],
        f"Bold is the best tie group{apart}, by paired differences that allow for both episodes and images.",
    ]
    if seeds := sorted({len(cell.entry_ids) for cell in cells} - {1}):
        sentences.append(f"Trained rows are the mean of {' or '.join(map(str, seeds))} seeds.")
    return " ".join([*sentences, *footnotes(table)])

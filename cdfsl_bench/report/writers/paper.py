"""The table that papers print: a line for each method; data sets across, with their shots under each."""

from collections import Counter, defaultdict
from dataclasses import replace

from cdfsl_bench.report.table.labels import short_backbone
from cdfsl_bench.report.table.notes import footnotes
from cdfsl_bench.report.table.panels import POOL_DETAILS, Heading, Panel, panels, shared_facts
from cdfsl_bench.report.table.table import Average, Cell, Column, Row, Table
from cdfsl_bench.report.writers.grid import ColumnGroup, Grid, GridRow, Value, plain_values

INTERVALS = {
    "data": "± is the 95% interval over episodes and over which images are in the pool.",
    "episodes": "± is the 95% interval over episodes only.",
}


def paper_grid(table: Table, interval: str) -> Grid:
    """The source's own classes are left out, as in the field's tables, unless there is nothing else."""
    shapes = list(panels(table))
    one_way = len({column.protocol.ways for column in table.columns}) == 1
    has_targets = any(column.role == "target" for column in table.columns)
    shown = [
        (panel, place)
        for panel in shapes
        for place, heading in enumerate(panel.headings)
        if heading.columns[0].role == "target" or not has_targets
    ]
    columns = [column for panel, place in shown for column in panel.headings[place].columns]
    # Under each title, the panel and the place in it of each of its columns.
    titled: dict[str, list[tuple[Panel, int]]] = defaultdict(list)
    for panel, place in sorted(shown, key=lambda each: _order(each[0].headings[each[1]], columns)):
        titled[_title(panel.headings[place], columns)].append((panel, place))
    groups = list(titled.items())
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
    spans = [
        ColumnGroup(name, tuple(panel.shape.split()[1] if one_way else panel.shape for panel, _ in group))
        for name, group in groups
    ]
    return Grid("", _caption(table, cells, interval), ["Method", "Backbone"][:width], spans, dict(sections))


def _order(heading: Heading, shown: list[Column]) -> tuple[int, bool]:
    """An average follows the data sets of its own kind of pool."""
    return [column.pool for column in shown].index(heading.columns[0].pool), heading.column is None


def _title(heading: Heading, shown: list[Column]) -> str:
    """With all that the caption cannot say of every column."""
    marks = replace(heading, shared=shared_facts(shown)).marks
    pools = {column.pool for column in shown}
    in_caption = ["source", *(POOL_DETAILS[pools.pop()] if len(pools) == 1 else ())]
    marks = [mark for mark in marks if mark not in in_caption]
    targets = {column.dataset for column in shown}
    if heading.column is None and len(heading.columns) < len(targets):
        marks.insert(0, " and ".join(column.dataset for column in heading.columns))
    return f"{heading.label} ({', '.join(marks)})" if marks else heading.label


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


def _caption(table: Table, cells: list[Cell], interval: str) -> str:
    ways = {f"{cell.column.protocol.ways}-way" for cell in cells}
    backbones = {short_backbone(cell.method) for cell in cells}
    pools = {", ".join(POOL_DETAILS[cell.column.pool]) for cell in cells}
    facts = shared_facts([cell.column for cell in cells])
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

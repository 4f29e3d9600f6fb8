"""The table that papers print: a line for each method; data sets across, with their shots under each."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from cdfsl_bench.report.table.labels import short_backbone
from cdfsl_bench.report.table.notes import footnotes
from cdfsl_bench.report.table.panels import POOL_DETAILS, Panel, panels
from cdfsl_bench.report.table.table import Average, Cell, Row, Table
from cdfsl_bench.report.writers.grid import Value

INTERVALS = {
    "data": "± is the 95% interval over episodes and over which images are in the pool.",
    "episodes": "± is the 95% interval over episodes only.",
}
AVERAGE = "Average"


@dataclass(frozen=True)
class CompactTable:
    caption: str
    # "Method", and "Backbone" where rows differ in theirs.
    stub: list[str]
    # Each data set's name and the shots under it, then the average's.
    groups: list[tuple[str, list[str]]]
    # By league, which is empty where there is one: each line's texts under `stub`, and its values.
    sections: dict[str, list[tuple[list[str], list[Value]]]]


def compact_table(board: Table, interval: str) -> CompactTable:
    """The source's own classes are left out, as in the field's tables, unless there is nothing else."""
    shapes = list(panels(board))
    one_way = len({column.protocol.ways for column in board.columns}) == 1
    has_targets = any(column.role == "target" for column in board.columns)
    # By whether it is the average, and by its name: the panel and the place in it of each of its columns.
    groups: dict[tuple[bool, str], list[tuple[Panel, int]]] = defaultdict(list)
    for panel in shapes:
        for place, heading in enumerate(panel.headings):
            if heading.column is None:
                groups[True, AVERAGE].append((panel, place))
            elif heading.column.role == "target" or not has_targets:
                groups[False, heading.label].append((panel, place))
    groups = dict(sorted(groups.items(), key=lambda group: group[0][0]))
    places = [place for group in groups.values() for place in group]

    by_row = {(panel.shape, line.row): line.values for panel in shapes for line in panel.lines}
    found = {
        row: [by_row[panel.shape, row][at] if (panel.shape, row) in by_row else None for panel, at in places]
        for row in board.rows
    }
    cells = [each for values in found.values() for each in values if isinstance(each, Cell)]
    stubs = _stubs(cells)
    sections = defaultdict(list)
    for row, stub in stubs.items():
        sections[row.league].append((stub, [_value(each, interval) for each in found[row]]))
    width = len(next(iter(stubs.values())))
    for key in dict.fromkeys(key for panel in shapes for key in panel.published):
        quoted = [panel.published[key][at] if key in panel.published else None for panel, at in places]
        values = [Value("" if each is None else f"{each:.2f}") for each in quoted]
        sections["published"].append(([key[0], ""][:width], values))
    return CompactTable(
        _caption(board, shapes, cells, interval),
        ["Method", "Backbone"][:width],
        [
            (name, [panel.shape.split()[1] if one_way else panel.shape for panel, _ in group])
            for (_, name), group in groups.items()
        ],
        {"": sections["inductive"]} if list(sections) == ["inductive"] else dict(sections),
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


def _caption(board: Table, shapes: list[Panel], cells: list[Cell], interval: str) -> str:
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
    apart = " under each heading" * (len({cell.row.league for cell in cells}) > 1)
    seeds = sorted({len(cell.entry_ids) for cell in cells} - {1})
    sentences = [
        f"Accuracy in percent ({', '.join(filter(None, shared))}).",
        INTERVALS[interval],
        f"Bold is the best tie group{apart}, by paired differences that allow for both episodes and images.",
        *[f"Trained rows are the mean of {' or '.join(map(str, seeds))} seeds."] * bool(seeds),
        *footnotes(board),
    ]
    return " ".join(sentences)

"""The one layout that the terminal, the page, Markdown and LaTeX write: methods down, data sets across."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cdfsl_bench.records.protocol import Shape
from cdfsl_bench.report.table.labels import plugin_facts, pool_fact, protocol_facts, short_backbone
from cdfsl_bench.report.table.published import published_means, published_rows
from cdfsl_bench.report.table.table import Average, Cell, Column, Row, Setting, Table

POOL_DETAILS: dict[str, list[str]] = {
    "all": [],
    "report": ["report pool"],
    "report-classes": ["report classes"],
}


@dataclass(frozen=True)
class Heading:
    """Over one column, or over the average of several. `key` names it in an address."""

    key: str
    label: str
    columns: tuple[Column, ...]
    # What every column of its table has in common, and so goes without saying.
    shared: Sequence[str]

    @property
    def column(self) -> Column | None:
        """None for an average."""
        return self.columns[0] if len(self.columns) == 1 else None

    @property
    def marks(self) -> list[str]:
        """What sets its episodes apart, where its label does not say it."""
        first, said = self.columns[0], self.label.removeprefix(self.columns[0].dataset)
        facts = [fact for fact in shared_facts(self.columns) if fact not in self.shared and fact not in said]
        if first.role == "source":
            facts.append("source")
        return facts if pool_fact(first.protocol, first.pool) in said else facts + POOL_DETAILS[first.pool]

    @property
    def details(self) -> list[str]:
        return self.marks if self.column else [f"{len(self.columns)} targets", *self.marks]

    def __str__(self) -> str:
        name = self.label if self.column else "average"
        return f"{name} ({', '.join(self.marks)})" if self.marks else name


@dataclass(frozen=True)
class Line:
    row: Row
    # One for each heading.
    values: list[Cell | Average | None]
    # Its backbone where rows differ in theirs, its plug-ins, on the store's table its origin, and `imported`.
    facts: list[str]

    @property
    def name(self) -> str:
        """As every format prints it: with any other names of its method, and its mark."""
        aliases = [
            alias for alias in self.cells[0].aliases if all(alias in cell.aliases for cell in self.cells)
        ]
        return " = ".join([self.row.label, *aliases]) + self.row.mark

    @property
    def cells(self) -> list[Cell]:
        return [value for value in self.values if isinstance(value, Cell)]


@dataclass(frozen=True)
class Panel:
    """The results of one shape of episode."""

    shape: str
    # What every column's protocol has in common.
    facts: list[str]
    headings: list[Heading]
    # By heading.
    sections: dict[str, list[Line]]
    # By name and source, an accuracy for each heading.
    published: dict[tuple[str, str], list[float | None]]
    # `method`, or the key of the heading that its lines are sorted by.
    sort: str | None

    @property
    def lines(self) -> list[Line]:
        return [line for lines in self.sections.values() for line in lines]


def panels(table: Table) -> Iterator[Panel]:
    """In the whole store each column stands alone, since its rows have little to do with the next one's."""
    shapes: dict[Shape, list[Column]] = defaultdict(list)
    for column in table.columns:
        shapes[column.protocol.shape].append(column)
    for shape, columns in sorted(shapes.items()):
        for together in [[column] for column in columns] if table.scope == "store" else [columns]:
            yield _sorted(_panel(table, shape, together), table.sort, table.ascending)


def _sorted(panel: Panel, sort: str | None, ascending: bool) -> Panel:
    """A sort that this panel lacks gives way to the average, or else the first column."""
    if sort is None:
        return panel
    keys = [heading.key for heading in panel.headings]
    if sort not in ("method", *keys):
        sort = "average" if "average" in keys else keys[0]

    def order(line: Line) -> str | float:
        if sort == "method":
            return line.row.label.casefold()
        if value := line.values[keys.index(sort)]:
            return value.accuracy.mean
        return math.inf if ascending else -math.inf  # A row without this column comes last either way.

    sections = {
        title: sorted(lines, key=order, reverse=not ascending) for title, lines in panel.sections.items()
    }
    return replace(panel, sections=sections, sort=sort)


def stored_rows(table: dict[str, Any]) -> list[list[str]]:
    """An artifact's table as text. A column shows as many decimals as it was stored with, up to four."""
    columns = []
    for values in zip(*table["rows"], strict=True):
        numbers = [f"{each:.4f}".rstrip("0") for each in values if isinstance(each, float)]
        digits = max([1, *(len(each.partition(".")[2]) for each in numbers)])
        columns.append(
            [
                "" if each is None else f"{each:.{digits}f}" if isinstance(each, float) else str(each)
                for each in values
            ]
        )
    return list(map(list, zip(*columns, strict=True)))


def column_facts(column: Column) -> list[str]:
    return list(filter(None, protocol_facts(column.protocol, column.one_size)))


def shared_facts(columns: Sequence[Column]) -> list[str]:
    first, *others = map(column_facts, columns)
    return [fact for fact in first if all(fact in each for each in others)]


def _headings(table: Table, columns: Sequence[Column], shared: list[str]) -> list[Heading]:
    """The targets of each setting, followed by their average if they have one, and then the source."""
    targets: dict[Setting, list[Column]] = defaultdict(list)
    for column in columns:
        if column.role == "target":
            targets[column.setting].append(column)

    def own(column: Column) -> Heading:
        return Heading(f"data:{column.label}", column.label, (column,), shared)

    headings: list[Heading] = []
    averaged = {each.setting for each in table.averages}
    for setting, alike in targets.items():
        headings += map(own, alike)
        if setting in averaged:
            before = sum(heading.column is None for heading in headings)
            key = f"average-{before + 1}" if before else "average"
            headings.append(Heading(key, "Average", tuple(alike), shared))
    return headings + [own(column) for column in columns if column.role == "source"]


def _panel(table: Table, shape: Shape, columns: Sequence[Column]) -> Panel:
    shared = shared_facts(columns)
    headings = _headings(table, columns, shared)
    sections: dict[str, list[Line]] = defaultdict(list)
    some_local = not all(cell.imported for cell in table.cells)
    whole_store = table.scope == "store"
    backbones = whole_store or len({short_backbone(cell.method) for cell in table.cells}) > 1
    for row in table.rows:
        found = [
            table.cell(row, at.column) if at.column else table.average(row, at.columns[0].setting)
            for at in headings
        ]
        if cells := [each for each in found if isinstance(each, Cell)]:
            origins = ", ".join(dict.fromkeys(origin for cell in cells for origin in cell.origins))
            about = [short_backbone(cells[0].method)] if backbones else []
            plugins = dict.fromkeys(fact for cell in cells for fact in plugin_facts(cell.method))
            about += [fact for fact in plugins if fact not in row.label]
            if whole_store and not row.label.endswith(f"({origins})"):
                about.append(origins)
            # A table that is all imported says so once, in its notes.
            if some_local and any(cell.imported for cell in cells):
                about.append("imported")
            sections[row.ranked_among].append(Line(row, found, about))
    published: dict[tuple[str, str], list[float | None]] = defaultdict(lambda: [None] * len(headings))
    for index, heading in enumerate(headings):
        for each in (
            published_rows(table, heading.column)
            if heading.column
            else published_means(table, heading.columns)
        ):
            published[each.name, each.source][index] = each.accuracy
    return Panel(str(shape), shared, headings, dict(sections), dict(published), sort=None)

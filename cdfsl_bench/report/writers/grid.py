"""A table's figures as text in rows and columns, which Markdown and LaTeX only have to set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cdfsl_bench.report.table.panels import Line, Panel, panels, stored_rows
from cdfsl_bench.report.table.table import Cell, Table
from cdfsl_bench.stats.intervals import Estimate

LEGEND = "Accuracy in percent, ±data (±episodes). Bold is the best tie group."


@dataclass(frozen=True)
class Value:
    text: str = ""
    spread: str = ""
    bold: bool = False


class GridRow(NamedTuple):
    names: list[str]
    values: list[Value]
    # By their label, lines that belong under it and are never parted from it, such as its differences.
    details: dict[str, list[Value]]


class ColumnGroup(NamedTuple):
    """With `parts`, it spans a column for each. Without, it is one column."""

    title: str
    parts: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.parts) or 1


@dataclass(frozen=True)
class Grid:
    title: str
    caption: str
    # The titles over each row's names.
    name_titles: list[str]
    columns: list[ColumnGroup]
    # By heading.
    sections: dict[str, list[GridRow]]

    @property
    def shows_headings(self) -> bool:
        return list(self.sections) not in ([""], ["inductive"])


def full_grids(table: Table) -> Iterator[Grid]:
    """One for each panel, with both intervals and the differences, and then each table of faithfulness."""
    for panel in panels(table):
        title = ", ".join([f"{table.title}: {panel.shape}", *panel.facts])
        columns = [ColumnGroup(str(heading)) for heading in panel.headings]
        yield Grid(title, LEGEND, ["method"], columns, _sections(panel))
    for artifact in table.faithfulness:
        stored = artifact.content["table"]
        rows = [GridRow([name], list(map(Value, texts)), {}) for name, *texts in stored_rows(stored)]
        first, *others = stored["columns"]
        caption = artifact.content.get("caption", "")
        yield Grid(
            f"{table.title}: {artifact.name}", caption, [first], list(map(ColumnGroup, others)), {"": rows}
        )


def plain_values(numbers: list[float | None]) -> list[Value]:
    return [Value("" if number is None else f"{number:.2f}") for number in numbers]


def _sections(panel: Panel) -> dict[str, list[GridRow]]:
    sections = {title: list(map(_row, lines)) for title, lines in panel.sections.items()}
    if panel.published:
        sections["published"] = [
            GridRow([name], plain_values(each), {}) for (name, _), each in panel.published.items()
        ]
    return sections


def _row(line: Line) -> GridRow:
    accuracies = [
        _value(each.accuracy if each else None, bold=isinstance(each, Cell) and each.best)
        for each in line.values
    ]
    details = {}
    if any(cell.compared for cell in line.cells):
        details["Δ"] = [_value(each.delta if each else None, "+") for each in line.values]
    if any(cell.seed_sd is not None for cell in line.cells):
        details["sd"] = plain_values(
            [each.seed_sd if isinstance(each, Cell) else None for each in line.values]
        )
    return GridRow([line.name], accuracies, details)


def _value(estimate: Estimate | None, sign: str = "", bold: bool = False) -> Value:
    if estimate is None:
        return Value()
    data = "n/a" if estimate.ci_data is None else f"±{estimate.ci_data:.2f}"
    return Value(f"{estimate.mean:{sign}.2f}", f"{data} ({estimate.ci_episodes:.2f})", bold)

"""Cells under a header row, from a CSV or a workbook."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from cdfsl_bench.data.layouts.table import FILE_COLUMNS, LabelRow, LabelTable, column_name

# A row's place, for messages, and its cells.
Line = tuple[str, list[str]]


@dataclass(frozen=True)
class Sheet:
    """A file, with one choice of its header row. `below` gives the rows under that."""

    name: str
    layout: str
    titles: list[str]
    below: Callable[[], Iterator[Line]]
    sheet: str = ""

    @cached_property
    def columns(self) -> list[str]:
        return [column_name(title) for title in self.titles]

    @property
    def names_files(self) -> bool:
        return bool(set(self.columns) & set(FILE_COLUMNS))

    def table(self) -> LabelTable:
        def rows() -> Iterator[LabelRow]:
            for place, cells in self.lines():
                yield LabelRow(place, dict(zip(self.columns, cells, strict=False)))

        return LabelTable(self.name, self.layout, self.columns, rows, sheet=self.sheet)

    def lines(self) -> Iterator[Line]:
        """But for empty ones and repeats of the header."""
        file_at = next(self.columns.index(column) for column in FILE_COLUMNS if column in self.columns)
        for place, cells in self.below():
            is_header = file_at < len(cells) and column_name(cells[file_at]) == self.columns[file_at]
            if any(cells) and not is_header:
                yield place, cells

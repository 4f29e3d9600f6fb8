"""A CSV about images, as editors and spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.table import (
    FILE_COLUMNS,
    HEAD_BYTES,
    HEAD_ROWS,
    LabelRow,
    LabelTable,
    column_name,
    read_text,
)
from cdfsl_bench.records.errors import InputError

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Csv:
    """A file, with one choice of its delimiter and header row."""

    tree: Tree
    name: str
    delimiter: str
    titles: list[str]
    header_line: int

    @cached_property
    def columns(self) -> list[str]:
        return [column_name(title) for title in self.titles]

    def table(self) -> LabelTable:
        def rows() -> Iterator[LabelRow]:
            for place, cells in self.lines():
                yield LabelRow(place, dict(zip(self.columns, cells, strict=False)))

        return LabelTable(self.name, "label CSV", self.columns, rows)

    def lines(self) -> Iterator[tuple[str, list[str]]]:
        """The place and cells of each row below the header, but for empty ones and repeats of the header."""
        lines = islice(io.StringIO(read_text(self.tree, self.name), newline=""), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width = len(self.columns)
        file_at = next(self.columns.index(column) for column in FILE_COLUMNS if column in self.columns)
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                place = f"{self.name}, line {self.header_line + reader.line_num}"
                if not any(cells):
                    continue
                if any(cells[width:]):
                    raise InputError(
                        f"{place}: {len(cells)} cells under {width} column names. "
                        f"Put a value that holds {self.delimiter!r} in double quotes."
                    )
                if any(column_name(cell) == self.columns[file_at] for cell in cells[file_at : file_at + 1]):
                    continue
                yield place, cells
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {self.header_line + reader.line_num}: {error}. "
                "Look for a stray double quote on or above it."
            ) from None


def possible_headers(tree: Tree, name: str) -> Iterator[Csv]:
    """Each early row that, by some delimiter, names a file column."""
    head = read_text(tree, name, HEAD_BYTES)
    for number, line in enumerate(islice(io.StringIO(head, newline=""), HEAD_ROWS), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            reading = Csv(tree, name, delimiter, [cell.strip() for cell in cells], number)
            if set(reading.columns) & set(FILE_COLUMNS):
                yield reading


def needs_header(tree: Tree, name: str) -> str:
    first = next(iter(read_text(tree, name, HEAD_BYTES).strip().splitlines()), "")
    return (
        f'{name} needs a header row that names the columns "file" and "label", separated by a comma, '
        f"semicolon, tab or bar. It starts with {first[:80]!r}."
    )

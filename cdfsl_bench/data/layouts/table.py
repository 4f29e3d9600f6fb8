"""A CSV about images, as editors and spreadsheets save it."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from cdfsl_bench.data.files import Tree, UnreadableError
from cdfsl_bench.records.errors import InputError

# Column names are compared in lower case, without spaces or punctuation.
FILE_COLUMNS = (
    *("file", "filepath", "path", "imagepath", "imgpath", "filename", "imagefile", "imagename"),
    *("image", "img", "imageindex", "imageid", "id"),
)
LABEL_COLUMNS = ("label", "labels", "labelname", "class", "classname", "category", "diagnosis", "target")
_TELLING_COLUMNS = {*LABEL_COLUMNS, "findinglabels", "dx", "akiec", "lesionid"}
# How pandas, R, databases and spreadsheets write a cell that has no value.
_NO_VALUE = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#REF!", "#VALUE!", "#NAME?"}
_DELIMITERS = ",;\t|"
_HEAD_BYTES = 2**16
_HEAD_ROWS = 50


@dataclass(frozen=True)
class CsvRow:
    place: str  # the file and line, for messages
    cells: dict[str, str]

    def get(self, column: str | None) -> str:
        value = self.cells.get(column, "") if column else ""
        return "" if value in _NO_VALUE else value

    def need(self, column: str) -> str:
        if not (value := self.get(column)):
            state = f'says "{mark}", which marks no value' if (mark := self.cells.get(column)) else "is empty"
            raise InputError(f'{self.place}: the "{column}" cell {state}. Fill it in, or remove the row.')
        return value


@dataclass(frozen=True)
class Csv:
    tree: Tree
    name: str
    delimiter: str
    columns: list[str]
    header_line: int

    def column(self, *names: str) -> str | None:
        """The first of these names that the table has."""
        found = next((name for name in names if name in self.columns), None)
        if found and self.columns.count(found) > 1:
            raise InputError(f'{self.name} has two columns called "{found}". Rename or remove one.')
        return found

    @property
    def file_column(self) -> str:
        column = self.column(*FILE_COLUMNS)
        assert column, "a row is only taken for the header if it has one"
        return column

    def rows(self) -> Iterator[CsvRow]:
        """The rows below the header, but for empty ones and repeats of the header."""
        lines = islice(io.StringIO(read_text(self.tree, self.name), newline=""), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width = len(self.columns)
        file_at = self.columns.index(self.file_column)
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
                if any(_plain(cell) == self.columns[file_at] for cell in cells[file_at : file_at + 1]):
                    continue
                yield CsvRow(place, dict(zip(self.columns, cells, strict=False)))
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {self.header_line + reader.line_num}: {error}. "
                "Look for a stray double quote on or above it."
            ) from None


def open_table(tree: Tree, name: str) -> Csv:
    """Find the header: the first row that, by some delimiter, names a file column and a label column."""
    head = read_text(tree, name, _HEAD_BYTES)
    for number, line in enumerate(islice(io.StringIO(head, newline=""), _HEAD_ROWS), 1):
        for delimiter in _DELIMITERS:
            columns = [_plain(cell) for cell in next(csv.reader([line], delimiter=delimiter))]
            if set(columns) & set(FILE_COLUMNS) and set(columns) & _TELLING_COLUMNS:
                return Csv(tree, name, delimiter, columns, number)
    first = next(iter(head.strip().splitlines()), "")
    raise InputError(
        f'{name} needs a header row that names the columns "file" and "label", separated by a comma, '
        f"semicolon, tab or bar. It starts with {first[:80]!r}."
    )


def read_text(tree: Tree, name: str, head: int | None = None) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(tree.read(name, head), final=head is None)
    except UnreadableError as error:
        raise InputError(f"cannot read {name}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(
            f'{name} is not UTF-8 text. Save it again as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())

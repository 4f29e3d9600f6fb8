"""Rows about images under named columns, whichever kind of file holds them."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Self

from cdfsl_bench.data.files import Tree, UnreadableError
from cdfsl_bench.data.layouts.listing import split_within
from cdfsl_bench.records.errors import InputError

# Column names are compared in lower case, without spaces or punctuation.
FILE_COLUMNS = (
    *("file", "filepath", "path", "imagepath", "imgpath", "filename", "imagefile", "imagename"),
    *("image", "img", "imageindex", "imageid", "id", "idcode"),
)
LABEL_COLUMNS = ("label", "labels", "labelname", "class", "classname", "category", "diagnosis", "target")
# Where `label` notes that an image was drawn at random.
DRAWN_COLUMN, AT_RANDOM = "drawn", "at random"
# How much of a file is searched for the names of its columns.
HEAD_BYTES = 2**16
HEAD_ROWS = 50
# How pandas, R, databases and spreadsheets write a cell that has no value.
_NO_VALUE = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#REF!", "#VALUE!", "#NAME?"}


# A row's place, for messages, and its cells.
Line = tuple[str, list[str]]


@dataclass(frozen=True)
class LabelRow:
    place: str  # the file and line, for messages
    cells: dict[str, str]
    # For an image in a pack: the path that it had before, if that is known.
    named: str = ""

    def get(self, column: str | None) -> str:
        value = self.cells.get(column, "") if column else ""
        return "" if value in _NO_VALUE else value

    def need(self, column: str) -> str:
        if not (value := self.get(column)):
            state = f'says "{mark}", which marks no value' if (mark := self.cells.get(column)) else "is empty"
            raise InputError(f'{self.place}: the "{column}" cell {state}. Fill it in, or remove the row.')
        return value


@dataclass(frozen=True)
class LabelTable:
    name: str
    layout: str
    titles: list[str]
    rows: Callable[[], Iterator[LabelRow]]
    # The columns that hold the images' files and their classes, once they are known.
    file: str = ""
    label: str = ""
    # The benchmark set whose table it is.
    benchmark: str | None = None
    # The cells by position, in a CSV or workbook.
    lines: Callable[[], Iterator[Line]] | None = None
    # Whether a mark for no value, and not only an empty cell, says that an image has no label yet.
    lists_unlabelled: bool = False
    # Whether the file holds the images too, as one of any number of shards.
    is_pack: bool = False
    # Its sheet's name, in a workbook.
    sheet: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.sheet})" if self.sheet else self.name

    @cached_property
    def columns(self) -> list[str]:
        return list(map(column_name, self.titles))

    def title_of(self, column: str) -> str:
        return self.titles[self.columns.index(column)]

    def in_memory(self) -> Self:
        return replace(self, rows=list(self.rows()).__iter__)

    def column(self, *names: str) -> str | None:
        """The first of these names that the table has."""
        found = next((name for name in names if name in self.columns), None)
        if found and self.columns.count(found) > 1:
            raise InputError(f'{self.name} has two columns called "{found}". Rename or remove one.')
        return found

    @property
    def split(self) -> str:
        """The split that the sheet's or the file's name mentions, or else the nearest folder's."""
        path = PurePosixPath(self.name)
        return next(
            filter(None, map(split_within, [self.sheet, path.stem, *reversed(path.parent.parts)])), ""
        )

    @property
    def describes_its_folder(self) -> bool:
        """Hugging Face and Roboflow put a table in each folder of images."""
        return PurePosixPath(self.name).stem in ("metadata", "_classes")


def header_readings(
    name: str, layout: str, head: list[list[str]], below: Callable[[int, int], Iterator[Line]], file: str
) -> list[LabelTable]:
    """The table under each of its first rows that names a column of files, or else under the first full one.

    `below` gives the lines under the row of some number and width.
    """
    keys = [file] if file else FILE_COLUMNS
    headers = {
        number: at
        for number, titles in enumerate(head, 1)
        for at, title in reversed(list(enumerate(titles)))
        if column_name(title) in keys
    }
    filled = [sum(map(bool, titles)) for titles in head]
    full = [number for number, (count, under) in enumerate(pairwise(filled), 1) if count >= max(2, under)]
    if full and not headers:
        headers[full[0]] = next(at for at, title in enumerate(head[full[0] - 1]) if title)

    def lines(number: int) -> Iterator[Line]:
        """But for empty ones and repeats of the header."""
        titles, at = head[number - 1], headers[number]
        for place, cells in below(number, len(titles)):
            if any(cells) and not (at < len(cells) and column_name(cells[at]) == column_name(titles[at])):
                yield place, cells

    def rows(number: int) -> Iterator[LabelRow]:
        columns = list(map(column_name, head[number - 1]))
        return (LabelRow(place, dict(zip(columns, cells, strict=False))) for place, cells in lines(number))

    return [
        LabelTable(name, layout, head[at - 1], partial(rows, at), lines=partial(lines, at)) for at in headers
    ]


def read_bytes(tree: Tree, name: str, head: int | None = None) -> bytes:
    try:
        return tree.read(name, head)
    except UnreadableError as error:
        raise InputError(f"cannot read {name}: {error}.") from None


def read_text(tree: Tree, name: str, head: int | None = None) -> str:
    try:
        return codecs.getincrementaldecoder("utf-8-sig")().decode(
            read_bytes(tree, name, head), final=head is None
        )
    except UnicodeDecodeError:
        raise InputError(
            f'{name} is not UTF-8 text. Save it again as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None


def column_name(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def without_point(text: str) -> str:
    """pandas writes a column of whole numbers with a point once any cell was empty."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def several_labels(place: str, labels: list[str]) -> InputError:
    return InputError(
        f"{place}: the image has {len(labels)} labels ({', '.join(labels[:5])}). "
        "Give each image one, or remove the row."
    )

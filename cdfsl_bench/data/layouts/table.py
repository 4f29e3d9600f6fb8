"""Rows about images under named columns, whichever kind of file holds them."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from cdfsl_bench.data.files import Tree, UnreadableError
from cdfsl_bench.data.layouts.listing import split_within
from cdfsl_bench.records.errors import InputError

# Column names are compared in lower case, without spaces or punctuation.
FILE_COLUMNS = (
    *("file", "filepath", "path", "imagepath", "imgpath", "filename", "imagefile", "imagename"),
    *("image", "img", "imageindex", "imageid", "id", "idcode"),
)
LABEL_COLUMNS = ("label", "labels", "labelname", "class", "classname", "category", "diagnosis", "target")
# How much of a file is searched for the names of its columns.
HEAD_BYTES = 2**16
HEAD_ROWS = 50
# How pandas, R, databases and spreadsheets write a cell that has no value.
_NO_VALUE = {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#REF!", "#VALUE!", "#NAME?"}


class NoLabelsError(InputError):
    """The file names images, but has no column of labels."""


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
    columns: list[str]
    rows: Callable[[], Iterator[LabelRow]]
    # Labelling tools also export the images that nobody has labelled yet.
    lists_unlabelled: bool = False
    # Whether the file holds the images too, as one of any number of shards.
    is_pack: bool = False
    # Its sheet's name, in a workbook.
    sheet: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.sheet})" if self.sheet else self.name

    def column(self, *names: str) -> str | None:
        """The first of these names that the table has."""
        found = next((name for name in names if name in self.columns), None)
        if found and self.columns.count(found) > 1:
            raise InputError(f'{self.name} has two columns called "{found}". Rename or remove one.')
        return found

    @property
    def file_column(self) -> str:
        column = self.column(*FILE_COLUMNS)
        assert column, "a file is only taken for a table if it has one"
        return column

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

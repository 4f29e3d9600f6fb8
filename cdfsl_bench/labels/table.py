"""The label table that `label` writes. Whatever a person has added to it, rows or columns, stays as it is."""

import csv
import io
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from cdfsl_bench.cache import atomic
from cdfsl_bench.data.files import Folder, tidy_path
from cdfsl_bench.data.layouts.classnames import listing_of, marks_among
from cdfsl_bench.data.layouts.listing import Listed, class_name
from cdfsl_bench.data.layouts.table import (
    AT_RANDOM,
    DRAWN_COLUMN,
    FILE_COLUMNS,
    LABEL_COLUMNS,
    LabelRow,
    column_name,
    read_text,
    without_point,
)
from cdfsl_bench.records.errors import InputError

MOST_LETTERS = 100
_DRAWN = (DRAWN_COLUMN,)
# A spreadsheet would run a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@")


class Label(NamedTuple):
    name: str
    # Whether its image was drawn at random, and shown with no suggestion.
    at_random: bool = False


@dataclass
class Table:
    """Files are paths from the table's own folder."""

    path: Path
    titles: list[str] = field(default_factory=lambda: ["file", "label"])
    rows: list[list[str]] = field(default_factory=list)
    delimiter: str = ","

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(Folder(path.parent), path.name) if path.exists() else ""
        if not text.strip():
            return cls(path)
        for delimiter in ",;\t|":
            reader = csv.reader(
                io.StringIO(text.lstrip(), newline=""),
                delimiter=delimiter,
                skipinitialspace=True,
                strict=True,
            )
            try:
                titles, *rows = reader
            except csv.Error:
                continue
            table = cls(path, titles, rows, delimiter)
            if table._column(FILE_COLUMNS) is not None and table._column(LABEL_COLUMNS) is not None:
                table._check_widths()
                return table
        raise InputError(
            f'{path} needs a first row that names the columns "file" and "label", and no stray double quote. '
            "Mend it, or name another file with --labels."
        )

    def labels(self) -> dict[str, Label]:
        """For each file that has a row. Without a label, its name is empty."""
        found: dict[str, Label] = {}
        cells = [self._cell(row, LABEL_COLUMNS) for row in self.rows]
        names = {cell: _as_read(cell) for cell in set(cells)}
        marks = marks_among(set(names.values()))
        for number, (row, cell) in enumerate(zip(self.rows, cells, strict=True), 2):
            name = "" if names[cell] in marks else names[cell]
            label = Label(name, self._cell(row, _DRAWN).strip().lower() == AT_RANDOM)
            if not (file := self._file(row)):
                continue
            earlier = found.setdefault(file, label)
            if name and earlier.name not in ("", name):
                raise InputError(
                    f'{self.path}, row {number}: {file} is labelled "{name}" here and "{earlier.name}" above. Keep one.'
                )
            found[file] = label if name else earlier
        return found

    def change(self, labels: Mapping[str, Label | None]) -> None:
        """None takes a label away. The file is on disk, whole, when this returns."""
        if self._column(_DRAWN) is None:
            self.titles.append(DRAWN_COLUMN)
        file_at, label_at, drawn_at = (
            self._column(each) or 0 for each in (FILE_COLUMNS, LABEL_COLUMNS, _DRAWN)
        )
        rows = [(row + [""] * len(self.titles))[: len(self.titles)] for row in self.rows]
        listed = set(map(self._file, rows))
        for file in (file for file in labels if file not in listed):
            rows.append([""] * len(self.titles))
            rows[-1][file_at] = as_cell(file)
        self.rows = []
        for row in rows:
            if self._file(row) in labels:
                name, at_random = labels[self._file(row)] or Label("")
                row[label_at], row[drawn_at] = name, AT_RANDOM if at_random else ""
                if sum(map(bool, row)) == 1:
                    continue
            self.rows.append(row)
        # The mark tells Excel that it is UTF-8.
        with atomic(self.path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as out:
            csv.writer(out, delimiter=self.delimiter).writerows([self.titles, *self.rows])
            if self.path.exists():
                shutil.copymode(self.path, scratch)

    def _column(self, names: tuple[str, ...]) -> int | None:
        return _place_of(names, tuple(self.titles))

    def _cell(self, row: list[str], names: tuple[str, ...]) -> str:
        at = self._column(names)
        return row[at] if at is not None and at < len(row) else ""

    def _file(self, row: list[str]) -> str:
        written = self._cell(row, FILE_COLUMNS).strip()
        if (path := Path(written)).is_absolute():
            written = os.path.relpath(path.parent.resolve() / path.name, self.path.parent)
        return written and tidy_path(written)

    def _check_widths(self) -> None:
        for number, row in enumerate(self.rows, 2):
            if any(row[len(self.titles) :]):
                raise InputError(
                    f"{self.path}, row {number} has more cells than the columns have names. "
                    f"Name that column, or put a value that holds {self.delimiter!r} in double quotes."
                )


@cache
def _place_of(names: tuple[str, ...], titles: tuple[str, ...]) -> int | None:
    columns = list(map(column_name, titles))
    return next((columns.index(name) for name in names if name in columns), None)


def _as_read(cell: str) -> str:
    return LabelRow("", {"label": without_point(class_name(cell))}).get("label")


def as_cell(file: str) -> str:
    return f"./{file}" if file.startswith((*_FORMULA, " ")) else file


def checked_class(typed: str, others: Iterable[str]) -> str:
    """A class's name as tables will read it. One that `fit` would refuse, or take for no label, is refused now."""
    name = without_point(class_name(typed))
    if not name or len(name) > MOST_LETTERS or not name.isprintable():
        raise InputError(f"a class needs a name of 1 to {MOST_LETTERS} printable characters.")
    if name.startswith(_FORMULA):
        raise InputError(f'a spreadsheet would take "{name}" for a formula. Start it with another character.')
    names = sorted({name, *others})
    listing = listing_of("label CSV", [("a class", Listed(str(at), each)) for at, each in enumerate(names)])
    if name not in {entry.label for entry in listing.entries} or not _as_read(name):
        raise InputError(
            f'in a table, "{name}" marks an image without a label. Skip such images, or choose another name.'
        )
    return name

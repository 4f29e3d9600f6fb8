"""A table of file and label, or one for each split, as miniImageNet has."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.groupcolumns import groups_in, kind_of, refuse_possible_groups
from cdfsl_bench.data.layouts.listing import (
    Listed,
    Listing,
    class_name,
    split_named,
    without_repeats,
)
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import LABEL_COLUMNS, LabelRow, LabelTable, without_point
from cdfsl_bench.records.errors import InputError


def read_labelled(tables: list[LabelTable], finder: Finder) -> Listing | None:
    tables = [table for table in tables if table.column(*LABEL_COLUMNS)]
    if not tables:
        return None
    splits = [table.split for table in tables]
    one_for_each_split = all(splits) and len(set(splits)) == len(splits)
    if len(tables) > 1 and not one_for_each_split and not _one_in_each_folder(tables):
        names = ", ".join(table.name for table in tables)
        raise InputError(f"several files hold labels: {names}. Point at the one to use.")
    placed = [
        pair for table, split in zip(tables, splits, strict=True) for pair in _entries(table, split, finder)
    ]
    unlabelled = [place for place, entry in placed if not entry.label]
    placed = [(place, entry) for place, entry in placed if entry.label]
    _refuse_two_spellings(placed)
    notes = [
        f"left out {len(unlabelled):,} image(s) without a label, as at {place}" for place in unlabelled[:1]
    ]
    return Listing(
        tables[0].layout, without_repeats(placed), tuple(notes), tables=tuple(table.name for table in tables)
    )


def _one_in_each_folder(tables: list[LabelTable]) -> bool:
    folders = {PurePosixPath(table.name).parent for table in tables}
    return all(table.describes_its_folder for table in tables) and len(folders) == len(tables)


def _entries(table: LabelTable, table_split: str, finder: Finder) -> Iterator[tuple[str, Listed]]:
    file, label_column = table.file_column, _label_column(table)
    split_column = table.column("split")
    for column in filter(kind_of, table.columns):
        table.column(column)  # Refuses a column that is there twice.
    labelled = []
    for row in table.rows():
        written = row.need(file)
        if table.lists_unlabelled and not row.get(label_column):
            yield row.place, Listed(written, "")
            continue
        label = _label_in(row, label_column)
        split = split_in(row, split_column) or table_split
        path = finder.find(written, table.name, hints=(split, label))
        entry = Listed(path, label, split, groups_in(row))
        labelled.append((row, entry))
        yield row.place, entry
    refuse_possible_groups(table.name, labelled, used={file, split_column, *LABEL_COLUMNS})


def _label_column(table: LabelTable) -> str:
    present = [name for name in LABEL_COLUMNS if table.column(name)]
    if len(present) > 1 and present[0] != "label":
        raise InputError(
            f'{table.name} has the columns "{present[0]}" and "{present[1]}". '
            'Rename the one that holds the classes to "label".'
        )
    return present[0]


def _label_in(row: LabelRow, column: str) -> str:
    text = row.need(column)
    if re.search(r"[\x00-\x1f]", text):
        raise InputError(
            f"{row.place}: the label {text[:80]!r} holds a line break or control character. "
            "Remove it, or look for a stray double quote."
        )
    return without_point(class_name(text))


def split_in(row: LabelRow, column: str | None) -> str:
    text = row.get(column)
    if text and not split_named(text):
        raise InputError(f'{row.place}: "{text}" is not a split. Write train, val or test.')
    return split_named(text)


def _refuse_two_spellings(placed: list[tuple[str, Listed]]) -> None:
    """`Cat` and `cat` are most likely one class. `A` and `a` are letters, and stay two."""
    first_places = {entry.label: place for place, entry in reversed(placed)}
    spellings: dict[str, str] = {}
    for label, place in first_places.items():
        folded = unicodedata.normalize("NFKC", label).replace(" ", "").removesuffix(".")
        other = spellings.setdefault(folded.casefold() if len(folded) > 1 else folded, label)
        if other != label:
            raise InputError(
                f'the labels "{label}" ({place}) and "{other}" ({first_places[other]}) are spelled almost '
                "alike. Spell a class one way, or give two classes names that differ more."
            )

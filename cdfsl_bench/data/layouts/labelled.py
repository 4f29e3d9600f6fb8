"""A table of file and label, or one for each split, as miniImageNet has."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.groupcolumns import groups_in, kind_of, refuse_possible_groups
from cdfsl_bench.data.layouts.listing import (
    UNLABELLED,
    Listed,
    Listing,
    class_name,
    split_named,
)
from cdfsl_bench.data.layouts.packs.pack import SEPARATOR
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import (
    FILE_COLUMNS,
    LABEL_COLUMNS,
    LabelRow,
    LabelTable,
    several_labels,
    without_point,
)
from cdfsl_bench.records.errors import InputError

_FURTHER_LABEL = re.compile(r"(label|class)[2-9]|second(ary)?(label|class)s?")


def read_labelled(tables: list[LabelTable], finder: Finder) -> Listing | None:
    tables = [table for table in tables if table.column(*LABEL_COLUMNS)]
    if not tables:
        return None
    splits = [table.split for table in tables]
    one_for_each_split = all(splits) and len(set(splits)) == len(splits)
    are_parts = one_for_each_split or _one_in_each_folder(tables) or all(table.is_pack for table in tables)
    if len(tables) > 1 and not are_parts:
        names = ", ".join(table.title for table in tables)
        raise InputError(f"several files hold labels: {names}. Point at the one to use.")
    placed = [
        pair for table, split in zip(tables, splits, strict=True) for pair in _entries(table, split, finder)
    ]
    return replace(listing_of(tables[0].layout, placed), tables=tuple(table.name for table in tables))


def _one_in_each_folder(tables: list[LabelTable]) -> bool:
    folders = {PurePosixPath(table.name).parent for table in tables}
    return all(table.describes_its_folder for table in tables) and len(folders) == len(tables)


def _entries(table: LabelTable, table_split: str, finder: Finder) -> Iterator[tuple[str, Listed]]:
    file, label_column = table.file_column, _label_column(table)
    split_column = table.column("split")
    for column in filter(kind_of, table.columns):
        table.column(column)  # Refuses a column that is there twice.
    further_labels, labelled = list(filter(_FURTHER_LABEL.fullmatch, table.columns)), []
    for row in table.rows():
        written = row.need(file)
        is_unlabelled = table.lists_unlabelled and not row.get(label_column)
        label = UNLABELLED if is_unlabelled else _label_in(row, label_column)
        if further := [row.get(column) for column in further_labels if row.get(column) not in ("", label)]:
            raise several_labels(row.place, [label, *further])
        split = split_in(row, split_column) or table_split
        path = finder.find(written, table.name, hints=(split, label))
        named = (row.named or f"{written.rpartition(SEPARATOR)[2]}.image") if table.is_pack else ""
        entry = Listed(path, label, split, groups_in(row), named)
        if not is_unlabelled:
            labelled.append((row, entry))
        yield row.place, entry
    refuse_possible_groups(
        table.name,
        labelled,
        used={file, split_column, *LABEL_COLUMNS, *(FILE_COLUMNS if table.is_pack else ())},
    )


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

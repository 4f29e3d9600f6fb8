"""A table of file and label, or one for each split, as miniImageNet has."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.columns import SAYS_LABEL, Columns
from cdfsl_bench.data.layouts.groupcolumns import group_columns, group_name
from cdfsl_bench.data.layouts.listing import UNLABELLED, Listed, Listing, class_name, split_named
from cdfsl_bench.data.layouts.packs.pack import SEPARATOR
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.table import (
    AT_RANDOM,
    DRAWN_COLUMN,
    LabelRow,
    LabelTable,
    several_labels,
    without_point,
)
from cdfsl_bench.records.errors import InputError

_FURTHER_LABEL = re.compile(r"(label|class)[2-9]|second(ary)?(label|class)s?")


def read_labelled(tables: list[LabelTable], place: Place) -> Listing:
    if published := [table for table in tables if table.benchmark]:
        # A challenge's validation and test sets may lie beside its training set, which is the benchmark.
        tables = [
            min(
                published,
                key=lambda each: bool(re.search("valid|test", PurePosixPath(each.name).stem.lower())),
            )
        ]
    splits = [table.split for table in tables]
    one_for_each_split = all(splits) and len(set(splits)) == len(splits)
    are_parts = one_for_each_split or _one_in_each_folder(tables) or all(table.is_pack for table in tables)
    names = [table.name for table in tables]
    if len(tables) > 1 and not are_parts:
        raise place.choice_of_files(
            f"several files hold labels: {', '.join(each.title for each in tables)}", names
        )
    rows = [pair for table in tables for pair in _entries(table.in_memory(), place.columns)]
    listing = listing_of(tables[0].layout, [(row.place, entry) for row, entry in rows])
    if tables[0].column(DRAWN_COLUMN):
        listing = replace(
            listing,
            drawn=frozenset(entry.path for row, entry in rows if row.get(DRAWN_COLUMN).lower() == AT_RANDOM),
        )
    return replace(listing, files=tuple(names), benchmark=tables[0].benchmark)


def with_label(table: LabelTable, columns: Columns) -> LabelTable:
    """For a table that must have a column of classes."""
    if label := table.label or columns.guess_label(table):
        return replace(table, label=label)
    raise columns.which_label(table)


def with_groups(table: LabelTable, columns: Columns) -> Iterator[tuple[LabelRow, Listed]]:
    """Each row, and an entry that has only its groups and the cells that may be groups."""
    kinds = group_columns(table, columns.group)
    may_group = [] if columns.group or table.benchmark else list(columns.repeating(table))
    may_group = [column for column in may_group if not SAYS_LABEL.search(column)]
    for row in table.rows():
        groups = tuple(group_name(kind, row.get(column)) for column, kind in kinds.items() if row.get(column))
        yield (
            row,
            Listed("", "", groups=groups, cells=tuple((column, row.get(column)) for column in may_group)),
        )


def _one_in_each_folder(tables: list[LabelTable]) -> bool:
    folders = {PurePosixPath(table.name).parent for table in tables}
    return all(table.describes_its_folder for table in tables) and len(folders) == len(tables)


def _entries(table: LabelTable, columns: Columns) -> Iterator[tuple[LabelRow, Listed]]:
    split_column, table_split = table.column("split"), "" if table.benchmark else table.split
    further_labels = [] if columns.label else list(filter(_FURTHER_LABEL.fullmatch, table.columns))
    for row, entry in with_groups(table, columns):
        written = row.need(table.file)
        is_unlabelled = not (row.get(table.label) if table.lists_unlabelled else row.cells.get(table.label))
        label = UNLABELLED if is_unlabelled else _label_in(row, table.label)
        if further := [row.get(column) for column in further_labels if row.get(column) not in ("", label)]:
            raise several_labels(row.place, [label, *further])
        split = _split_in(row, split_column) or table_split
        # Kaggle's copies of the benchmark sets hold every image twice.
        path = columns.finder.find(written, table.name, hints=(split, label), any_copy=bool(table.benchmark))
        named = (row.named or f"{written.rpartition(SEPARATOR)[2]}.image") if table.is_pack else ""
        yield row, entry._replace(path=path, label=label, split=split, named=named)


def _label_in(row: LabelRow, column: str) -> str:
    text = row.need(column)
    if re.search(r"[\x00-\x1f]", text):
        raise InputError(
            f"{row.place}: the label {text[:80]!r} holds a line break or control character. "
            "Remove it, or look for a stray double quote."
        )
    return without_point(class_name(text))


def _split_in(row: LabelRow, column: str | None) -> str:
    text = row.get(column)
    if text and not split_named(text):
        raise InputError(f'{row.place}: "{text}" is not a split. Write train, val or test.')
    return split_named(text)

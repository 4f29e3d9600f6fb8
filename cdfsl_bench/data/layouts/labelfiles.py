"""Opening the files that may hold labels, and telling them from the other tables in a download."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.columns import Columns
from cdfsl_bench.data.layouts.delimited import csv_readings, needs_header
from cdfsl_bench.data.layouts.excel import WORKBOOK_SUFFIXES, sheet_readings
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES, lines_table
from cdfsl_bench.data.layouts.known import as_known
from cdfsl_bench.data.layouts.labelstudio import is_label_studio, with_plain_columns
from cdfsl_bench.data.layouts.listing import UnclearError, split_named
from cdfsl_bench.data.layouts.onehot import ROBOFLOW_NAME, one_hot_table
from cdfsl_bench.data.layouts.parquettable import parquet_table
from cdfsl_bench.data.layouts.placeholders import is_submission
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *LINES_SUFFIXES, *WORKBOOK_SUFFIXES)
_LABEL_FILE = re.compile(r"label|groundtruth|data_entry|ham10000_metadata|^_classes$", re.IGNORECASE)


class Tables(NamedTuple):
    # Each has a column of files, and some a column of labels.
    all: list[LabelTable]
    # Why each other file is no table about images.
    reasons: dict[str, str]
    # Those errors that must not be passed over, since folders such as images_001 would then become classes.
    errors: list[InputError]


def find_tables(tree: Tree, names: list[str], columns: Columns, are_chosen: bool) -> Tables:
    found = Tables([], {}, [])
    for name in names:
        expected = are_chosen or is_named_for_labels(name)
        try:
            found.all.extend(_open_tables(tree, name, columns, expected))
        except InputError as error:
            found.reasons[name] = str(error)
            if are_chosen or isinstance(error, UnclearError):
                found.errors.append(error)
            elif expected or name.endswith("metadata.jsonl"):
                way_out = "If it holds no labels, rename it, or point at the file or folder that does."
                found.errors.append(InputError(f"{error} {way_out}"))
    return found


def is_named_for_labels(name: str) -> bool:
    stem = PurePosixPath(name).stem
    # A `train.jsonl` more often holds captions or a log.
    for_split = split_named(stem) and not name.lower().endswith(LINES_SUFFIXES)
    return bool(_LABEL_FILE.search(stem) or for_split) and not is_submission(name)


def best_reading(readings: list[LabelTable], columns: Columns, expected: bool) -> LabelTable | None:
    """Only in a file that is `expected` to hold labels are columns of 0 and 1 taken for classes."""
    if exported := next((each for each in readings if is_label_studio(each.columns)), None):
        return with_plain_columns(exported, columns)
    tables = [table for table in map(columns.with_file, readings) if table.file]
    # A class of Roboflow's may itself be called "target" or "label".
    for table in (each for each in tables if not each.name.endswith(ROBOFLOW_NAME)):
        table = (None if columns.label else as_known(table)) or columns.with_label(table)
        if table.label:
            return table
    one_hot = filter(None, map(one_hot_table, tables if expected and not columns.label else []))
    # A title above the header may have the word "image" in it.
    return next(one_hot, max(tables[:2][::-1], key=lambda each: len(each.titles), default=None))


def _open_tables(tree: Tree, name: str, columns: Columns, expected: bool) -> list[LabelTable]:
    if is_submission(name):
        raise InputError(
            f"{name} is named like a competition's submission, whose labels are placeholders or guesses. "
            "Use the training labels, or rename it if these are true."
        )
    is_csv = name.lower().endswith((".csv", ".tsv"))
    if is_csv:
        sheets = [csv_readings(tree, name, columns.file)]
    elif name.lower().endswith(WORKBOOK_SUFFIXES):
        sheets = sheet_readings(tree, name, columns.file)
    else:
        sheets = [[(lines_table if name.lower().endswith(LINES_SUFFIXES) else parquet_table)(tree, name)]]
    if tables := [table for readings in sheets if (table := best_reading(readings, columns, expected))]:
        return tables
    raise InputError(needs_header(tree, name) if is_csv else no_file_column(name))


def no_file_column(name: str) -> str:
    return f'no column of {name} names the images. Call that one "file", or name it with --file-column.'

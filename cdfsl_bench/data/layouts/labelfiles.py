"""Opening the files that may hold labels, and telling them from the other tables in a download."""

import re
from pathlib import PurePosixPath
from typing import Any

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.delimited import needs_header, possible_headers
from cdfsl_bench.data.layouts.excel import WORKBOOK_SUFFIXES, possible_sheets
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES, lines_table, records_table
from cdfsl_bench.data.layouts.labelstudio import flattened, is_label_studio, with_plain_columns
from cdfsl_bench.data.layouts.listing import split_named
from cdfsl_bench.data.layouts.onehot import ROBOFLOW_NAME, one_hot_table
from cdfsl_bench.data.layouts.parquettable import parquet_table
from cdfsl_bench.data.layouts.placeholders import is_submission
from cdfsl_bench.data.layouts.sheet import Sheet
from cdfsl_bench.data.layouts.table import LABEL_COLUMNS, LabelTable, NoLabelsError
from cdfsl_bench.records.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *LINES_SUFFIXES, *WORKBOOK_SUFFIXES)
_TELLING_COLUMNS = {*LABEL_COLUMNS, "findinglabels", "dx", "akiec", "lesionid"}
_LABEL_FILE = re.compile(r"label|groundtruth|data_entry|ham10000_metadata|^_classes$", re.IGNORECASE)


def find_label_files(tree: Tree, names: list[str]) -> tuple[list[LabelTable], dict[str, str]]:
    """The tables that are about images' labels, and why each of the others is not."""
    tables, unused = [], {}
    for name in names:
        expected = is_named_for_labels(name)
        try:
            tables += open_tables(tree, name, expected)
        except InputError as error:
            if isinstance(error, NoLabelsError):
                # A competition lists its test images without their labels.
                broken = expected and split_named(PurePosixPath(name).stem) != "test"
            else:
                broken = expected or name.endswith("metadata.jsonl")
            # Passing over a broken label file would make classes of folders such as images_001.
            if broken:
                raise InputError(
                    f"{error} If it holds no labels, rename it, or point at the file or folder that does."
                ) from None
            unused[name] = str(error)
    return tables, unused


def open_tables(tree: Tree, name: str, expected: bool = True) -> list[LabelTable]:
    """Only in a file that is `expected` to hold labels are columns of 0 and 1 taken for classes."""
    if is_submission(name):
        raise InputError(
            f"{name} is named like a competition's submission, whose labels are placeholders or guesses. "
            "Use the training labels, or rename it if these are true."
        )
    if name.lower().endswith(".parquet"):
        return [_with_labels(parquet_table(tree, name))]
    if name.lower().endswith(LINES_SUFFIXES):
        return [_with_labels(lines_table(tree, name))]
    sheets = readings_of(tree, name)
    if tables := [table for readings in sheets if (table := _labelled_reading(readings, expected))]:
        return tables
    if name.lower().endswith(WORKBOOK_SUFFIXES):
        message = f'{name} needs a sheet with a header row that names the columns "file" and "label".'
    else:
        message = needs_header(tree, name)
    raise (NoLabelsError if any(sheets) else InputError)(message)


def readings_of(tree: Tree, name: str) -> list[list[Sheet]]:
    """For each sheet of a workbook, or for a CSV, the ways to read its header."""
    return (
        possible_sheets(tree, name)
        if name.lower().endswith(WORKBOOK_SUFFIXES)
        else [list(possible_headers(tree, name))]
    )


def open_records(name: str, records: list[Any]) -> LabelTable:
    return _with_labels(records_table(name, flattened(records)))


def is_named_for_labels(name: str) -> bool:
    stem = PurePosixPath(name).stem
    # A `train.jsonl` more often holds captions or a log.
    for_split = split_named(stem) and not name.lower().endswith(LINES_SUFFIXES)
    return bool(_LABEL_FILE.search(stem) or for_split) and not is_submission(name)


def _with_labels(table: LabelTable) -> LabelTable:
    if is_label_studio(table.columns):
        return with_plain_columns(table)
    if not _TELLING_COLUMNS.intersection(table.columns):
        raise NoLabelsError(f'{table.name} has no key "label". Add one that holds each image\'s class.')
    return table


def _labelled_reading(readings: list[Sheet], expected: bool) -> LabelTable | None:
    for reading in readings:
        # A class of Roboflow's may itself be called "target" or "label".
        tells = is_label_studio(reading.columns) or _TELLING_COLUMNS.intersection(reading.columns)
        if tells and not reading.name.endswith(ROBOFLOW_NAME):
            return _with_labels(reading.table())
    return next(filter(None, map(one_hot_table, readings)), None) if expected else None

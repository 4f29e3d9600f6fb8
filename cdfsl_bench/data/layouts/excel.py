"""The worksheets of an Excel workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from cdfsl_bench.data.archives import EXPANSION_ALLOWANCE
from cdfsl_bench.data.files import MAX_FILES, Tree
from cdfsl_bench.data.layouts.table import (
    HEAD_ROWS,
    LabelTable,
    Line,
    header_readings,
    read_bytes,
    without_point,
)
from cdfsl_bench.records.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MOST_COLUMNS = 2000

# Of styles and extensions that it does not know, which hold no values.
warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")


def sheet_readings(tree: Tree, name: str, file: str) -> list[list[LabelTable]]:
    """For each visible worksheet."""
    content, found = read_bytes(tree, name), []
    with _opened(content, name) as book:
        for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
            head, below = list(_rows(sheet, 1, HEAD_ROWS)), partial(_below, content, name, sheet.title)
            readings = header_readings(name, "Excel sheet", head, below, file)
            found.append([replace(each, sheet=sheet.title) for each in readings])
    return found


def _below(content: bytes, name: str, title: str, header_row: int, _width: int) -> Iterator[Line]:
    with _opened(content, name) as book:
        for number, cells in enumerate(_rows(book[title], header_row + 1, None), header_row + 1):
            if number > MAX_FILES:
                raise InputError(f"{name} has more than the limit of {MAX_FILES:,} rows. Remove some.")
            yield f"{name} ({title}), row {number}", cells


def _rows(worksheet: Any, first: int, last: int | None) -> Iterator[list[str]]:
    worksheet.reset_dimensions()  # Some programs state a wrong size.
    for row in worksheet.iter_rows(first, last, values_only=True):
        yield ["" if cell is None else without_point(str(cell).strip()) for cell in row[:_MOST_COLUMNS]]


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as parts:
            if sum(each.file_size for each in parts.infolist()) > EXPANSION_ALLOWANCE:
                raise InputError(f"{name} unpacks to more than the limit of 1 GiB. Save its labels as a CSV.")
        with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book:
            yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{name} is damaged, or needs a password ({error}). Save it again, or as a CSV."
        ) from None

"""A CSV about images, as editors and spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.sheet import Line, Sheet
from cdfsl_bench.data.layouts.table import (
    HEAD_BYTES,
    HEAD_ROWS,
    read_text,
)
from cdfsl_bench.records.errors import InputError

_DELIMITERS = ",;\t|"


def possible_headers(tree: Tree, name: str) -> Iterator[Sheet]:
    """Each early row that, by some delimiter, names a file column."""
    head = read_text(tree, name, HEAD_BYTES)
    for number, line in enumerate(islice(io.StringIO(head, newline=""), HEAD_ROWS), 1):
        for delimiter in _DELIMITERS:
            titles = [
                cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
            reading = Sheet(
                name, "label CSV", titles, partial(_below, tree, name, delimiter, number, len(titles))
            )
            if reading.names_files:
                yield reading


def _below(tree: Tree, name: str, delimiter: str, header_line: int, width: int) -> Iterator[Line]:
    lines = islice(io.StringIO(read_text(tree, name), newline=""), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            place, cells = f"{name}, line {header_line + reader.line_num}", [cell.strip() for cell in raw]
            if any(cells[width:]):
                raise InputError(
                    f"{place}: {len(cells)} cells under {width} column names. "
                    f"Put a value that holds {delimiter!r} in double quotes."
                )
            yield place, cells
    except csv.Error as error:
        raise InputError(
            f"{name}, line {header_line + reader.line_num}: {error}. Look for a stray double quote on or above it."
        ) from None


def needs_header(tree: Tree, name: str) -> str:
    first = next(iter(read_text(tree, name, HEAD_BYTES).strip().splitlines()), "")
    return (
        f'{name} needs a header row that names the columns "file" and "label", separated by a comma, '
        f"semicolon, tab or bar. It starts with {first[:80]!r}."
    )

"""A CSV about images, as editors and spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.table import HEAD_BYTES, HEAD_ROWS, LabelTable, Line, header_readings, read_text
from cdfsl_bench.records.errors import InputError

_DELIMITERS = ",;\t|"


def csv_readings(tree: Tree, name: str, file: str) -> list[LabelTable]:
    """By each delimiter."""
    lines, readings = list(islice(io.StringIO(read_text(tree, name, HEAD_BYTES), newline=""), HEAD_ROWS)), []
    for delimiter in _DELIMITERS:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
        head = [[cell.strip() for cell in row] for row in rows]
        readings += header_readings(name, "label CSV", head, partial(_below, tree, name, delimiter), file)
    return readings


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
        f"semicolon, tab or bar. It starts with {first[:80]!r}. For other names, add --file-column and "
        "--label-column."
    )

"""JSON records as a table: one on each line, as in Hugging Face's `metadata.jsonl`, or a list of them."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice, starmap
from typing import Any

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.table import (
    HEAD_ROWS,
    LABEL_COLUMNS,
    LabelRow,
    LabelTable,
    column_name,
    read_text,
    several_labels,
)
from cdfsl_bench.records.errors import InputError

LINES_SUFFIXES = (".jsonl", ".ndjson")


def parse_json(text: str, place: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            raise ValueError("a key appears twice")
        return values

    try:
        return json.loads(text, object_pairs_hook=once_each)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON: {error}.") from None


def lines_table(tree: Tree, name: str) -> LabelTable:
    text = read_text(tree, name)

    def records() -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            if line.strip():
                yield f"{name}, line {number}", parse_json(line.strip(), f"{name}, line {number}")

    titles = _keys(record for _, record in islice(records(), HEAD_ROWS))
    return LabelTable(name, "JSON lines", titles, lambda: starmap(record_row, records()))


def records_table(name: str, records: list[Any]) -> LabelTable:
    rows = [record_row(f"{name}, record {number}", record) for number, record in enumerate(records, 1)]
    return LabelTable(name, "JSON records", _keys(records), rows.__iter__)


def _keys(records: Iterable[Any]) -> list[str]:
    keys = {column_name(key): key for record in records if isinstance(record, dict) for key in record}
    return list(keys.values())


def record_row(place: str, record: Any) -> LabelRow:
    if not isinstance(record, dict):
        raise InputError(f'{place} needs a record such as {{"file_name": "a.png", "label": "cat"}}.')
    values = {column_name(key): value for key, value in record.items()}
    label = next((values[column] for column in LABEL_COLUMNS if column in values), None)
    if isinstance(label, list | dict) and len(label) > 1:
        raise several_labels(place, [str(each) for each in label])
    return LabelRow(place, {column: _cell(value) for column, value in values.items()})


def _cell(value: Any) -> str:
    """A value as a CSV would hold it."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

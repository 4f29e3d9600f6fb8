"""Label Studio's exports, whose label column is named after a control of the labelling page."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from cdfsl_bench.data.layouts.columns import Columns
from cdfsl_bench.data.layouts.groupcolumns import kind_of
from cdfsl_bench.data.layouts.jsontable import parse_json
from cdfsl_bench.data.layouts.table import FILE_COLUMNS, LABEL_COLUMNS, LabelTable, several_labels
from cdfsl_bench.records.errors import InputError

_OWN_COLUMNS = ("id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement")
_IMAGE_COLUMNS = (*(name for name in FILE_COLUMNS if name != "id"), "imageurl", "url")


class _Region(BaseModel):
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Region]
    was_cancelled: bool = False


class _LabellingTask(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation]


def is_label_studio(columns: list[str]) -> bool:
    return "annotationid" in columns and "annotator" in columns


def with_plain_columns(table: LabelTable, said: Columns) -> LabelTable:
    """A CSV or JSON-MIN export as a table of files and labels."""
    file = table.column(said.file) if said.file else table.column(*_IMAGE_COLUMNS)
    free = [
        each for each in table.columns if each not in ("", "split", file, *_OWN_COLUMNS) and not kind_of(each)
    ]
    usual = table.column("label", "choice", *LABEL_COLUMNS) or (free[0] if len(free) == 1 else "")
    label = said.label if said.label in free else usual
    if not file:
        raise InputError(
            f"cannot tell which column of {table.name} holds the images. Name it with --file-column."
        )
    rows = [
        replace(row, cells=row.cells | {label: _choice(row.place, row.get(label))}) for row in table.rows()
    ]
    titles = [
        title for title, column in zip(table.titles, table.columns, strict=True) if column not in _OWN_COLUMNS
    ]
    return LabelTable(
        table.name, "Label Studio export", titles, rows.__iter__, file, label, lists_unlabelled=True
    )


def _choice(place: str, text: str) -> str:
    """One choice is written as it is, and anything else as JSON."""
    if not text.startswith(('{"', "[{")):
        return text
    value = parse_json(text, place)
    choices = value.get("choices") if isinstance(value, dict) else None
    if not isinstance(choices, list):
        raise InputError(f"{place} holds regions or text, not a class. Label whole images with Choices.")
    if len(choices) > 1:
        raise several_labels(place, [str(choice) for choice in choices])
    return str(choices[0]) if choices else ""


def flattened(records: list[Any]) -> list[Any]:
    """The full JSON export as JSON-MIN has it, a record for each annotation. Other lists stay as they are."""
    try:
        tasks = TypeAdapter(list[_LabellingTask]).validate_python(records)
    except ValidationError:
        return records
    flat = []
    for task in tasks:
        done = [annotation.result for annotation in task.annotations if not annotation.was_cancelled]
        for regions in done or [[]]:
            choices = [choice for region in regions for choice in region.value.get("choices", [])]
            flat.append(task.data | {"annotation_id": "", "annotator": "", "label": choices})
    return flat

"""The tables of published sets, each known by its columns."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from cdfsl_bench.data.layouts.onehot import flag_of, hot_class
from cdfsl_bench.data.layouts.table import LabelRow, LabelTable
from cdfsl_bench.data.standards import CHESTX, ISIC, Standard
from cdfsl_bench.records.errors import InputError


class KnownTable(NamedTuple):
    layout: str
    # It has these, and its classes are those of that set.
    columns: tuple[str, ...]
    standard: Standard
    # The column of labels. With none, each class has a column of 0 and 1.
    label: str = ""
    # Rows with one of these labels, or with several, are no part of the benchmark.
    other_labels: str = ""
    # Whether a file's name starts with its patient's number.
    names_patients: bool = False
    is_published: bool = True


KNOWN_TABLES = (
    KnownTable(
        "ChestX CSV",
        ("findinglabels",),
        CHESTX,
        "findinglabels",
        "consolidation|edema|emphysema|fibrosis|hernia|pleural thickening|pneumonia|no finding",
        names_patients=True,
    ),
    KnownTable("ISIC one-hot CSV", tuple(name.lower() for name in ISIC.class_names), ISIC),
    KnownTable("HAM10000 metadata", ("dx", "lesionid"), ISIC, "dx"),
    # Anyone may call a column "dx", and two diagnoses "mel" and "nv".
    KnownTable("label CSV", ("dx",), ISIC, "dx", is_published=False),
)


def as_known(table: LabelTable) -> LabelTable | None:
    known = next((each for each in KNOWN_TABLES if all(map(table.column, each.columns))), None)
    if known is None:
        return None
    names_patients = known.names_patients and not table.column("patientid")

    def rows() -> Iterator[LabelRow]:
        for row in table.rows():
            if label := _class_in(row, known):
                cells = row.cells | {"label": label}
                if names_patients:
                    cells["patientid"] = posixpath.basename(row.need(table.file)).partition("_")[0]
                yield replace(row, cells=cells)

    titles = [*table.titles, *["patient_id"] * names_patients]
    benchmark = known.standard.name if known.is_published else None
    return replace(table, layout=known.layout, titles=titles, rows=rows, label="label", benchmark=benchmark)


def _class_in(row: LabelRow, known: KnownTable) -> str:
    classes = {name.lower(): name for name in known.standard.class_names}
    if not known.label:
        return hot_class(row.place, {name: flag_of(row.get(column)) for column, name in classes.items()})
    text = row.need(known.label)
    labels = {part.strip() for part in text.lower().replace("_", " ").split("|")}
    if not labels <= {*classes, *known.other_labels.split("|")}:
        raise InputError(
            f'{row.place}: {known.standard.title} has no label "{text}". For classes of your own, add '
            f"--label-column {known.label}."
        )
    return classes.get(labels.pop(), "") if len(labels) == 1 else ""

"""ChestX-ray14, cut to the benchmark's seven classes: images with exactly one of those findings."""

import posixpath
from collections.abc import Iterator

from cdfsl_bench.data.layouts.groupcolumns import groups_in
from cdfsl_bench.data.layouts.listing import Listed, Listing, without_repeats
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.data.standards import CHESTX
from cdfsl_bench.records.errors import InputError

_CLASSES = {name.lower(): name for name in CHESTX.class_names}
_FINDINGS = {
    *_CLASSES,
    *("consolidation", "edema", "emphysema", "fibrosis", "hernia", "pleural thickening", "pneumonia"),
    "no finding",
}


def read_chestx(tables: list[LabelTable], finder: Finder) -> Listing | None:
    table = next((table for table in tables if table.column("findinglabels")), None)
    if table is None:
        return None
    return Listing("ChestX CSV", without_repeats(_entries(table, finder)), benchmark=CHESTX.name)


def _entries(table: LabelTable, finder: Finder) -> Iterator[tuple[str, Listed]]:
    file = table.file_column
    for row in table.rows():
        image, text = row.need(file), row.need("findinglabels")
        findings = {part.strip() for part in text.lower().replace("_", " ").split("|")}
        if not findings <= _FINDINGS:
            raise InputError(
                f'{row.place}: "{text}" is not a list of ChestX findings joined by "|". '
                "Use the CSV as it was published."
            )
        if len(findings) == 1 and (label := _CLASSES.get(findings.pop())):
            path = finder.find(image, table.name, any_copy=True)
            # The published names pad the patient's number with zeros, and the column does not.
            patient = posixpath.basename(path).partition("_")[0].lstrip("0")
            yield row.place, Listed(path, label, "", groups_in(row) or (f"patient:{patient}",))

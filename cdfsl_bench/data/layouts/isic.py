"""ISIC 2018, task 3: the challenge's one-hot CSV, or the HAM10000 metadata of the same images."""

from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.groupcolumns import groups_in, refuse_possible_groups
from cdfsl_bench.data.layouts.labelled import split_in
from cdfsl_bench.data.layouts.listing import Listed, Listing, without_repeats
from cdfsl_bench.data.layouts.onehot import flag_of
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import LabelRow, LabelTable
from cdfsl_bench.data.standards import ISIC
from cdfsl_bench.records.errors import InputError

_ONE_HOT = {name.lower(): name for name in ISIC.class_names}


def read_isic(tables: list[LabelTable], finder: Finder) -> Listing | None:
    labelled = [table for table in tables if _is_one_hot(table) or table.column("dx")]
    if not labelled:
        return None
    # The challenge's validation and test sets may lie beside its training set, which is the benchmark.
    table = min(labelled, key=lambda table: any(word in _stem_of(table.name) for word in ("valid", "test")))
    one_hot = _is_one_hot(table)
    lesions = {
        _stem_of(row.get(other.file_column)): groups_in(row)
        for other in tables
        if other.column("lesionid")
        for row in other.rows()
    }

    def entry(row: LabelRow) -> Listed:
        image = row.need(table.file_column)
        label = _hot_class(row) if one_hot else _diagnosis(row)
        # Kaggle's copy holds every image twice.
        path = finder.find(image, table.name, any_copy=True)
        groups = tuple(dict.fromkeys([*lesions.get(_stem_of(image), ()), *groups_in(row)]))
        return Listed(path, label, split_in(row, table.column("split")), groups)

    rows = [(row, entry(row)) for row in table.rows()]
    entries = without_repeats((row.place, each) for row, each in rows)
    if one_hot:
        return Listing("ISIC one-hot CSV", entries, benchmark=ISIC.name)
    if table.column("lesionid"):
        return Listing("HAM10000 metadata", entries, benchmark=ISIC.name)
    # Anyone may call a column "dx", and two diagnoses "mel" and "nv".
    refuse_possible_groups(table.name, rows, used={table.file_column, "split", "dx"})
    return Listing("label CSV", entries, tables=(table.name,))


def _is_one_hot(table: LabelTable) -> bool:
    return all(map(table.column, _ONE_HOT))


def _stem_of(path: str) -> str:
    return PurePosixPath(path).stem.lower()


def _hot_class(row: LabelRow) -> str:
    flags = {name: flag_of(row.get(column)) for column, name in _ONE_HOT.items()}
    hot = [name for name, flag in flags.items() if flag]
    if len(hot) != 1 or None in flags.values():
        found = ", ".join(map(row.get, _ONE_HOT))
        raise InputError(f"{row.place}: needs a 1 in one class column and 0 in the others, not {found}.")
    return hot[0]


def _diagnosis(row: LabelRow) -> str:
    text = row.need("dx")
    if text.lower() not in _ONE_HOT:
        raise InputError(
            f'{row.place}: "{text}" is not a HAM10000 diagnosis ({", ".join(_ONE_HOT)}). '
            'For classes of your own, rename the column "dx" to "label".'
        )
    return _ONE_HOT[text.lower()]

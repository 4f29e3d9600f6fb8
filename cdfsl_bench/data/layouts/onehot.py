"""A CSV with a column of 0 and 1 for each class, such as Roboflow's `_classes.csv`."""

from collections.abc import Iterator
from dataclasses import replace

from cdfsl_bench.data.layouts.groupcolumns import is_identifier
from cdfsl_bench.data.layouts.table import LABEL_COLUMNS, LabelRow, LabelTable, several_labels
from cdfsl_bench.records.errors import InputError

ROBOFLOW_NAME = "_classes.csv"


def one_hot_table(file: LabelTable) -> LabelTable | None:
    """The table as one of files and labels, if several of its columns hold 0 and 1."""
    if file.lines is None:
        return None
    is_roboflow, file_at = file.name.endswith(ROBOFLOW_NAME), file.columns.index(file.file)
    # Roboflow's columns of 0 and 1 are all classes, whatever they are called.
    others = [at for at, column in enumerate(file.columns) if column == "split" or is_identifier(column)]
    no_classes = {file_at} if is_roboflow else {file_at, *others}
    lines = [(place, dict(enumerate(cells))) for place, cells in file.lines()]
    classes = {
        at: title
        for at, title in enumerate(file.titles)
        if title and at not in no_classes and _are_flags([cells.get(at, "") for _, cells in lines])
    }
    if len(classes) < (1 if is_roboflow else 2):
        return None
    if len(set(classes.values())) < len(classes):
        raise InputError(f"{file.name} has two columns with one name. Rename or remove one.")
    kept = {
        at: title
        for at, title in enumerate(file.titles)
        if at not in classes and file.columns[at] not in LABEL_COLUMNS
    }

    def rows() -> Iterator[LabelRow]:
        for place, cells in lines:
            label = hot_class(
                place, {name: flag_of(cells.get(at, "")) for at, name in classes.items()}, is_roboflow
            )
            yield LabelRow(place, {file.columns[at]: cells.get(at, "") for at in kept} | {"label": label})

    titles = [*kept.values(), "label"]
    return replace(file, layout="one-hot CSV", titles=titles, rows=rows, label="label", lists_unlabelled=True)


def _are_flags(cells: list[str]) -> bool:
    """A stray value among them is reported with its line. A column of remarks or ages is no class."""
    flags = [flag_of(cell) for cell in cells if cell]
    return bool(flags) and 2 * flags.count(None) <= len(flags)


def flag_of(cell: str) -> bool | None:
    """Whether a cell says 1 or 0, however a spreadsheet writes them; None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".") or 0))
    except ValueError:
        return {"false": False, "true": True}.get(cell.lower())


def hot_class(place: str, flags: dict[str, bool | None], may_lack: bool = False) -> str:
    if unclear := [name for name, flag in flags.items() if flag is None]:
        raise InputError(f'{place}: the "{unclear[0]}" cell is neither 0 nor 1. Write one of them.')
    # Roboflow gives the images without a class a column of their own.
    hot = [name for name, flag in flags.items() if flag and name != "Unlabeled"]
    if len(hot) > 1:
        raise several_labels(place, hot)
    if not (hot or may_lack):
        raise InputError(
            f"{place}: no class column holds a 1. Mark one, or name the labels with --label-column."
        )
    return hot[0] if hot else ""

"""A CSV with a column of 0 and 1 for each class, such as Roboflow's `_classes.csv`."""

from collections.abc import Iterator

from cdfsl_bench.data.layouts.groupcolumns import is_identifier
from cdfsl_bench.data.layouts.sheet import Sheet
from cdfsl_bench.data.layouts.table import FILE_COLUMNS, LABEL_COLUMNS, LabelRow, LabelTable, several_labels
from cdfsl_bench.records.errors import InputError

ROBOFLOW_NAME = "_classes.csv"


def one_hot_table(file: Sheet) -> LabelTable | None:
    """The table as one of files and labels, if several of its columns hold 0 and 1."""
    is_roboflow = file.name.endswith(ROBOFLOW_NAME)
    file_at = next(at for at, column in enumerate(file.columns) if column in FILE_COLUMNS)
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
        at: column
        for at, column in enumerate(file.columns)
        if at not in classes and column not in ("file", *LABEL_COLUMNS)
    }
    kept[file_at] = "file"

    def rows() -> Iterator[LabelRow]:
        for place, cells in lines:
            label = _hot_class(place, {name: flag_of(cells.get(at, "")) for at, name in classes.items()})
            if not (label or is_roboflow):
                raise InputError(f'{place}: no class column holds a 1. Mark one, or add a column "label".')
            yield LabelRow(place, {name: cells.get(at, "") for at, name in kept.items()} | {"label": label})

    return LabelTable(
        file.name, "one-hot CSV", [*kept.values(), "label"], rows, lists_unlabelled=True, sheet=file.sheet
    )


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


def _hot_class(place: str, flags: dict[str, bool | None]) -> str:
    if unclear := [name for name, flag in flags.items() if flag is None]:
        raise InputError(f'{place}: the "{unclear[0]}" cell is neither 0 nor 1. Write one of them.')
    # Roboflow gives the images without a class a column of their own.
    hot = [name for name, flag in flags.items() if flag and name != "Unlabeled"]
    if len(hot) > 1:
        raise several_labels(place, hot)
    return hot[0] if hot else ""

"""Tables of labels beside the images: CSV, Excel, JSON lines or Parquet."""

from dataclasses import replace
from pathlib import PurePosixPath

from cdfsl_bench.data.layouts.classfolders import has_class_folders
from cdfsl_bench.data.layouts.excel import WORKBOOK_SUFFIXES
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES
from cdfsl_bench.data.layouts.labelfiles import is_named_for_labels
from cdfsl_bench.data.layouts.labelled import read_labelled
from cdfsl_bench.data.layouts.listing import Listing, split_named
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.placeholders import is_placeholder, repeated_label
from cdfsl_bench.data.layouts.table import FILE_COLUMNS, LabelTable


def read_plain_tables(place: Place) -> Listing | None:
    return _read([each for each in _label_tables(place) if not _is_workbook(each)], place)


def read_workbooks(place: Place) -> Listing | None:
    return _read(list(filter(_is_workbook, _label_tables(place))), place)


def _is_workbook(table: LabelTable) -> bool:
    return table.name.lower().endswith(WORKBOOK_SUFFIXES)


def _label_tables(place: Place) -> list[LabelTable]:
    if place.tables.errors:
        raise place.tables.errors[0]
    tables = place.tables.all
    expected = [each for each in tables if place.chosen or is_named_for_labels(each.name)]
    # A competition lists its test images without their labels.
    needed = [
        each for each in expected if place.chosen or split_named(PurePosixPath(each.name).stem) != "test"
    ]
    labelled = [
        each for each in tables if each.label and (each in expected or _wins_over_folders(each, place))
    ]
    if place.columns.label:
        labelled = [each for each in expected if each.label] or labelled
    elif needed and not labelled and (column := _guess_label(needed[0], place)):
        labelled = [replace(each, label=column) for each in expected if column in each.columns]
    for table in needed:
        if table.name not in (each.name for each in labelled) and not (labelled and place.columns.label):
            raise place.columns.which_label(table)
    return labelled


def _guess_label(table: LabelTable, place: Place) -> str:
    """The only other column of a `train.csv`, or of a table beside class folders, may as well be a fold."""
    says_labels = "label" in PurePosixPath(table.name).name.lower() or place.chosen
    return place.columns.guess_label(table, by_name_only=not says_labels or has_class_folders(place))


def _wins_over_folders(table: LabelTable, place: Place) -> bool:
    """A list of credits may well have a `category`, and name the images in a column of any title."""
    is_said = place.columns.file or place.columns.label
    return bool(is_said or table.file == table.column(*FILE_COLUMNS)) or not has_class_folders(place)


def _read(tables: list[LabelTable], place: Place) -> Listing | None:
    if not place.chosen:
        tables = _without_templates(tables, place)
    # A table of a pack's rows lists no loose images.
    if not tables or (place.packs and not place.tree.images):
        return None
    return _named_by_folders(read_labelled(tables, place), place)


def _without_templates(tables: list[LabelTable], place: Place) -> list[LabelTable]:
    """Those repeat one stand-in, where other tables or the folders hold the true classes."""
    labels = [(table, repeated_label(table)) for table in tables]
    others = [table for table, label in labels if label is None]
    if len(others) == len(tables):
        return tables
    true = read_labelled(others, place) if others else place.folders
    classes = {entry.label for entry in true.entries} if isinstance(true, Listing) else set()
    return [table for table, label in labels if label is None or not is_placeholder(label, classes)]


def _named_by_folders(listing: Listing, place: Place) -> Listing:
    """Where Hugging Face's metadata only numbers the class folders, they give the same classes with better names."""
    labels = {entry.path: entry.label for entry in listing.entries}
    is_metadata = all(name.lower().endswith((*LINES_SUFFIXES, ".parquet")) for name in listing.files)
    if place.chosen or not is_metadata or not all(map(str.isdecimal, labels.values())):
        return listing
    folders = place.folders
    if not isinstance(folders, Listing) or labels.keys() != {entry.path for entry in folders.entries}:
        return listing
    pairs = {(entry.label, labels[entry.path]) for entry in folders.entries}
    return folders if len(pairs) == len(dict(pairs)) == len(set(labels.values())) else listing

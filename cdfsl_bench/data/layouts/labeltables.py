"""Tables of labels beside the images: CSV, Excel, JSON lines or Parquet."""

from cdfsl_bench.data.layouts.chestx import read_chestx
from cdfsl_bench.data.layouts.excel import WORKBOOK_SUFFIXES
from cdfsl_bench.data.layouts.isic import read_isic
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES
from cdfsl_bench.data.layouts.labelfiles import TABLE_SUFFIXES, find_label_files, open_tables
from cdfsl_bench.data.layouts.labelled import read_labelled
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.placeholders import is_placeholder, repeated_label
from cdfsl_bench.data.layouts.table import LABEL_COLUMNS, LabelTable
from cdfsl_bench.records.errors import InputError

_PLAIN_SUFFIXES = tuple(suffix for suffix in TABLE_SUFFIXES if suffix not in WORKBOOK_SUFFIXES)


def claim_tables(place: Place) -> Claim | None:
    return _claim(place, _PLAIN_SUFFIXES)


def claim_workbooks(place: Place) -> Claim | None:
    """Apart from the others, since people keep a workbook beside the CSV that they saved from it."""
    return _claim(place, WORKBOOK_SUFFIXES)


def unused_tables(place: Place) -> dict[str, str]:
    """Why each table that gives no labels does not."""
    return _sort_tables(place, TABLE_SUFFIXES)[1]


def read_tables(tables: list[LabelTable], finder: Finder) -> Listing:
    listing = read_chestx(tables, finder) or read_isic(tables, finder) or read_labelled(tables, finder)
    if listing is None:
        raise InputError(f'{tables[0].name} has no column "label". Add one that holds each image\'s class.')
    return listing


def _claim(place: Place, suffixes: tuple[str, ...]) -> Claim | None:
    if place.chosen:
        names = place.loose_files(suffixes)
        return (
            Claim(names[0], lambda: read_tables(open_tables(place.tree, names[0]), place.finder))
            if names
            else None
        )
    tables, _ = _sort_tables(place, suffixes)
    labelled = [table for table in tables if _has_labels(table)]
    # A table of a pack's rows lists no loose images.
    if not labelled or (place.packs and not place.tree.images):
        return None
    return Claim(labelled[0].name, lambda: _named_by_folders(read_tables(tables, place.finder), place))


def _has_labels(table: LabelTable) -> bool:
    return bool({*LABEL_COLUMNS, "findinglabels", "dx", "akiec"}.intersection(table.columns))


def _sort_tables(place: Place, suffixes: tuple[str, ...]) -> tuple[list[LabelTable], dict[str, str]]:
    tables, unused = find_label_files(place.tree, place.loose_files(suffixes))
    for table in _templates_among(tables, place):
        tables.remove(table)
        unused[table.name] = f"{table.name} gives every image one label, as a submission template does."
    return tables, unused


def _templates_among(tables: list[LabelTable], place: Place) -> list[LabelTable]:
    """The tables that repeat one stand-in, where other tables or the folders hold the true classes."""
    repeating = [(table, label) for table in tables if (label := repeated_label(table)) is not None]
    if not repeating:
        return []
    others = [table for table in tables if table not in (each for each, _ in repeating)]
    true = read_tables(others, place.finder) if any(map(_has_labels, others)) else place.folders
    classes = {entry.label for entry in true.entries} if isinstance(true, Listing) else set()
    return [table for table, label in repeating if is_placeholder(label, classes)]


def _named_by_folders(listing: Listing, place: Place) -> Listing:
    """Where Hugging Face's metadata only numbers the class folders, they give the same classes with better names."""
    labels = {entry.path: entry.label for entry in listing.entries}
    is_metadata = listing.tables and all(
        name.lower().endswith((*LINES_SUFFIXES, ".parquet")) for name in listing.tables
    )
    if not is_metadata or not all(map(str.isdecimal, labels.values())):
        return listing
    folders = place.folders
    if not isinstance(folders, Listing) or labels.keys() != {entry.path for entry in folders.entries}:
        return listing
    pairs = {(entry.label, labels[entry.path]) for entry in folders.entries}
    return folders if len(pairs) == len(dict(pairs)) == len(set(labels.values())) else listing

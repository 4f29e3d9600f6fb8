"""A small reader for each way that data sets are laid out, and the choice between them."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.chestx import read_chestx
from cdfsl_bench.data.layouts.cropdiseases import read_cropdiseases
from cdfsl_bench.data.layouts.filelist import LIST_NAMES, read_filelists
from cdfsl_bench.data.layouts.folders import read_folders
from cdfsl_bench.data.layouts.isic import read_isic
from cdfsl_bench.data.layouts.labelled import read_labelled
from cdfsl_bench.data.layouts.listing import Listing, split_named
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import Csv, open_table
from cdfsl_bench.records.errors import InputError

_LABEL_FILE = re.compile(r"label|groundtruth|data_entry|ham10000_metadata", re.IGNORECASE)


def read_layout(tree: Tree, chosen: str | None, reroot: str | None) -> Listing:
    """Read the label file that the user chose, or else whatever layout the tree has."""
    finder = Finder(tree, reroot)
    listing = _read_chosen(tree, chosen, finder) if chosen else _read_any(tree, finder, reroot)
    if not listing.entries:
        raise InputError(f"the {listing.layout} in {tree.path / (chosen or '')} lists no images to use.")
    return listing


def _read_chosen(tree: Tree, name: str, finder: Finder) -> Listing:
    if name.lower().endswith(".json"):
        return read_filelists(tree, [name], finder)
    listing = _read_tables([open_table(tree, name)], finder)
    if listing is None:
        raise InputError(f'{name} has no column "label". Add one that holds each image\'s class.')
    return listing


def _read_any(tree: Tree, finder: Finder, reroot: str | None) -> Listing:
    lists = [name for name in tree.names if name.rpartition("/")[2].lower() in LIST_NAMES]
    if lists and (reroot or not tree.images):
        return read_filelists(tree, lists, finder)
    tables, unused = _open_tables(tree)
    if listing := _read_tables(tables, finder):
        return listing if listing.benchmark else _note_unlisted(listing, tree)
    # Alone, a val.json is more often some other tool's annotations.
    if any(not name.lower().endswith("val.json") for name in lists):
        return read_filelists(tree, lists, finder)
    try:
        listing = read_cropdiseases(tree) or read_folders(tree)
    except InputError as error:
        raise InputError("\n".join([str(error), *unused.values()])) from None
    notes = [f"labels come from the folders, not from {name}" for name in list(unused)[:1]]
    return replace(listing, notes=(*listing.notes, *notes))


def _open_tables(tree: Tree) -> tuple[list[Csv], dict[str, str]]:
    """The CSVs that are about images, and why each of the others is not."""
    tables, unused = [], {}
    for name in tree.names:
        if not name.lower().endswith((".csv", ".tsv")):
            continue
        try:
            tables.append(open_table(tree, name))
        except InputError as error:
            stem = PurePosixPath(name).stem
            # Passing over a broken label file would make classes of folders such as images_001.
            if _LABEL_FILE.search(stem) or split_named(stem):
                raise InputError(
                    f"{error} If it holds no labels, rename it, or point at the file or folder that does."
                ) from None
            unused[name] = str(error)
    return tables, unused


def _read_tables(tables: list[Csv], finder: Finder) -> Listing | None:
    return read_chestx(tables, finder) or read_isic(tables, finder) or read_labelled(tables, finder)


def _note_unlisted(listing: Listing, tree: Tree) -> Listing:
    unlisted = set(tree.images) - {entry.path for entry in listing.entries}
    if not unlisted:
        return listing
    note = f"left out {len(unlisted):,} image(s) that the CSV does not list, such as {min(unlisted)}"
    return replace(listing, notes=(note,))

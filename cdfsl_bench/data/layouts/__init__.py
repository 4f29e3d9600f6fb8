"""A small reader for each way that data sets are laid out, and the choice between them."""

import re
from dataclasses import replace

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.annotations import find_annotations
from cdfsl_bench.data.layouts.chestx import read_chestx
from cdfsl_bench.data.layouts.coop import read_coop
from cdfsl_bench.data.layouts.cropdiseases import read_cropdiseases
from cdfsl_bench.data.layouts.filelist import LIST_NAMES, read_filelists
from cdfsl_bench.data.layouts.folders import read_folders
from cdfsl_bench.data.layouts.isic import read_isic
from cdfsl_bench.data.layouts.jsontable import LINES_SUFFIXES, parse_json
from cdfsl_bench.data.layouts.labelfiles import find_label_files, open_records, open_table
from cdfsl_bench.data.layouts.labelled import read_labelled
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.placeholders import is_placeholder, repeated_label
from cdfsl_bench.data.layouts.sidetables import with_side_groups
from cdfsl_bench.data.layouts.table import LabelTable, read_text
from cdfsl_bench.records.errors import InputError

# As CoOp, Label Studio and people name a JSON file of labels.
_JSON_LABELS = re.compile(
    r"(.*/)?(split_zhou_.*|project-\d+-at-.*|export|labels|metadata)\.json", re.IGNORECASE
)
_BATCH = re.compile(r"(.*[ _-])?(batch|part|shard|chunk|fold|folder|images|upload)[ _-]?\d+", re.IGNORECASE)


def read_layout(tree: Tree, chosen: str | None, reroot: str | None, every_split: bool) -> Listing:
    """Read the label file that the user chose, or else whatever layout the tree has.

    Without `every_split`, a benchmark set has only the splits that the benchmark uses.
    """
    finder = Finder(tree, reroot)
    if chosen:
        listing = _read_chosen(tree, chosen, finder)
    else:
        listing = _read_any(tree, finder, reroot, every_split)
        # A benchmark set's reader knows which of its tables matter.
        if not listing.benchmark:
            listing = with_side_groups(listing, tree, finder)
    if not listing.entries:
        raise InputError(f"the {listing.layout} in {tree.path / (chosen or '')} lists no images to use.")
    return listing


def _read_chosen(tree: Tree, name: str, finder: Finder) -> Listing:
    if name.lower().endswith(".json"):
        content = parse_json(read_text(tree, name), name)
        if not (content and isinstance(content, list)):
            return read_coop(name, content, finder) or read_filelists(tree, [name], finder)
        table = open_records(name, content)
    else:
        table = open_table(tree, name)
    listing = _read_tables([table], finder)
    if listing is None:
        raise InputError(f'{name} has no column "label". Add one that holds each image\'s class.')
    return listing


def _read_any(tree: Tree, finder: Finder, reroot: str | None, every_split: bool) -> Listing:
    lists = [name for name in tree.names if name.rpartition("/")[2].lower() in LIST_NAMES]
    if lists and (reroot or not tree.images):
        return read_filelists(tree, lists, finder)
    tables, unused = find_label_files(tree)
    for table in _templates_among(tables, tree, finder):
        tables.remove(table)
        unused[table.name] = f"{table.name} gives every image one label, as a submission template does."
    if listing := _read_tables(tables, finder):
        if listing.benchmark:
            return listing
        if all(table.name.lower().endswith(LINES_SUFFIXES) for table in tables):
            listing = _named_by_folders(listing, tree, every_split)
        return _note_unlisted(listing, tree)
    # Alone, a val.json is more often some other tool's annotations.
    if any(not name.lower().endswith("val.json") for name in lists):
        return read_filelists(tree, lists, finder)
    return _read_without_tables(tree, finder, unused, every_split)


def _read_without_tables(tree: Tree, finder: Finder, unused: dict[str, str], every_split: bool) -> Listing:
    """The class folders, or where there are none, the one JSON file that is named for labels."""
    jsons = [name for name in tree.names if _JSON_LABELS.fullmatch(name)]
    passed_over = [*unused, *jsons]
    try:
        listing = _read_folders(tree, every_split)
        classes = sorted({entry.label for entry in listing.entries})
        if passed_over and all(map(_BATCH.fullmatch, classes)):
            raise InputError(
                f"{', '.join(classes[:3])} in {tree.path} look like batches, not classes. If they are the "
                f"classes, move {passed_over[0]} away."
            )
    except InputError as error:
        reasons = [str(error), *unused.values()]
        if len(jsons) != 1:
            raise InputError("\n".join(reasons)) from None
        try:
            return _note_unlisted(_read_chosen(tree, jsons[0], finder), tree)
        except InputError as json_error:
            raise InputError("\n".join([*reasons, str(json_error)])) from None
    return listing.noting(*(f"labels come from the folders, not from {name}" for name in passed_over[:1]))


def _read_folders(tree: Tree, every_split: bool) -> Listing:
    annotations = find_annotations(tree)
    photos = [name for name in tree.images if name not in annotations]
    listing = read_cropdiseases(photos, every_split) or read_folders(photos, tree.path)
    if not annotations:
        return listing
    return listing.noting(f"left out {len(annotations):,} mask(s) or overlay(s), such as {min(annotations)}")


def _try_folders(tree: Tree, every_split: bool) -> Listing | None:
    try:
        return _read_folders(tree, every_split)
    except InputError:
        return None


def _templates_among(tables: list[LabelTable], tree: Tree, finder: Finder) -> list[LabelTable]:
    """The tables that repeat one stand-in, where other tables or the folders hold the true classes."""
    repeating = [(table, label) for table in tables if (label := repeated_label(table)) is not None]
    if not repeating:
        return []
    others = [table for table in tables if table not in (each for each, _ in repeating)]
    true = _read_tables(others, finder) or _try_folders(tree, every_split=True)
    classes = {entry.label for entry in true.entries} if true else set()
    return [table for table, label in repeating if is_placeholder(label, classes)]


def _named_by_folders(listing: Listing, tree: Tree, every_split: bool) -> Listing:
    """Where a table only numbers the class folders, they give the same classes with better names."""
    labels = {entry.path: entry.label for entry in listing.entries}
    folders = _try_folders(tree, every_split) if all(map(str.isdecimal, labels.values())) else None
    if folders is None or labels.keys() != {entry.path for entry in folders.entries}:
        return listing
    pairs = {(entry.label, labels[entry.path]) for entry in folders.entries}
    return folders if len(pairs) == len(dict(pairs)) == len(set(labels.values())) else listing


def _read_tables(tables: list[LabelTable], finder: Finder) -> Listing | None:
    return read_chestx(tables, finder) or read_isic(tables, finder) or read_labelled(tables, finder)


def _note_unlisted(listing: Listing, tree: Tree) -> Listing:
    unlisted = set(tree.images) - {entry.path for entry in listing.entries}
    if not unlisted:
        return listing
    source = "the CSV" if "CSV" in listing.layout else "the label file"
    note = f"left out {len(unlisted):,} image(s) that {source} does not list, such as {min(unlisted)}"
    return replace(listing, notes=(note,))

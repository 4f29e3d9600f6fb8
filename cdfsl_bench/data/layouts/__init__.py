"""A small reader for each way that data sets are laid out. Each says whether a tree is its own, and one must."""

from collections.abc import Callable
from typing import NamedTuple

from cdfsl_bench.data.layouts.classfolders import read_class_folders, why_no_classes
from cdfsl_bench.data.layouts.filelist import read_filelists, read_json
from cdfsl_bench.data.layouts.labeltables import read_plain_tables, read_workbooks
from cdfsl_bench.data.layouts.listing import UNLABELLED, Listed, Listing
from cdfsl_bench.data.layouts.packed import read_packs
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.sidetables import with_side_tables
from cdfsl_bench.data.layouts.textlist import read_pets, read_text_lists, read_tiny_imagenet
from cdfsl_bench.records.errors import InputError


class Reader(NamedTuple):
    read: Callable[[Place], Listing | None]
    # Whether it is only asked if none before it has claimed the tree.
    gives_way: bool = False


READERS = (
    Reader(read_plain_tables),
    # Apart, since people keep a workbook beside the CSV that they saved from it.
    Reader(read_workbooks),
    Reader(read_filelists),
    Reader(read_tiny_imagenet),
    Reader(read_pets, gives_way=True),
    Reader(read_json, gives_way=True),
    Reader(read_text_lists, gives_way=True),
    Reader(read_class_folders, gives_way=True),
    Reader(read_packs),
)


def read_layout(place: Place, *, labels: bool = True) -> Listing:
    """Read what the user said, or else whatever layout the tree has. Without `labels`, it takes every image."""
    # A JSON file's columns are known only once it is read.
    has_json = bool(place.loose_files((".json",)))
    if not has_json:
        place.check_columns()
    pattern, is_loose = place.pattern, bool(place.tree.images) and not place.chosen
    if is_loose and not labels and (pattern or not place.data.split):
        listing = Listing("unlabelled", [Listed(name, UNLABELLED) for name in place.tree.images])
    elif is_loose and pattern and "label" in pattern.fields:
        listing = place.without_masks(Listing("pattern", [Listed(name, UNLABELLED) for name in place.photos]))
    else:
        listing = _read_the_one(place)
    if has_json and not any(name.lower().endswith(".json") for name in listing.files):
        place.check_columns()
    if pattern:
        listing = pattern.apply(listing, place.tree.path)
    if not listing.entries:
        raise InputError(
            f"the {listing.layout} in {place.tree.path / (place.chosen or '')} lists no images to use."
        )
    return with_side_tables(listing, place)


def _read_the_one(place: Place) -> Listing:
    """Two claims are an error, unless they say the same of every image."""
    found: list[Listing] = []
    for reader in READERS:
        if not (found and reader.gives_way) and (listing := reader.read(place)):
            found.append(listing)
    if not found:
        raise why_no_classes(place)
    if len({frozenset(entry._replace(cells=()) for entry in each.entries) for each in found}) > 1:
        sources = [each.files[0] if each.files else "the class folders" for each in found]
        raise place.choice_of_files(
            f"{place.tree.path} can be read by {' or by '.join(sources)}, which differ", sources
        )
    listing = found[0]
    # A benchmark set's reader knows which of its files matter.
    if place.chosen or listing.benchmark or not listing.files:
        return listing
    unlisted = set(place.tree.images) - {entry.path for entry in (*listing.entries, *listing.unlabelled)}
    source = "the CSV" if "CSV" in listing.layout else "the label file"
    return listing.leaving_out(unlisted, f"image(s) that {source} does not list")

"""Class folders, where no label file claims the images in them."""

import re

from cdfsl_bench.data.archives import UNREAD_SUFFIXES
from cdfsl_bench.data.layouts.labelfiles import is_named_for_labels
from cdfsl_bench.data.layouts.labeltables import unused_tables
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.records.errors import InputError

# As CoOp, Label Studio and people name a JSON file of labels.
JSON_LABELS = re.compile(
    r"(.*/)?(split_zhou_.*|project-\d+-at-.*|export|labels|metadata)\.json", re.IGNORECASE
)
_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_BATCH = re.compile(r"(.*[ _-])?(batch|part|shard|chunk|fold|folder|images|upload)[ _-]?\d+", re.IGNORECASE)


def claim_folders(place: Place) -> Claim | None:
    if place.chosen or not isinstance(listing := place.folders, Listing) or are_batches(place):
        return None
    return Claim("the class folders", lambda: _read(listing, place))


def has_class_folders(place: Place) -> bool:
    return isinstance(place.folders, Listing) and not are_batches(place)


def are_batches(place: Place) -> bool:
    """Whether the folders only cut the images into parts, beside a file that may hold their labels."""
    listing = place.folders
    labels = {entry.label for entry in listing.entries} if isinstance(listing, Listing) else set()
    return bool(labels) and all(map(_BATCH.fullmatch, labels)) and bool(_passed_over(place) or _unread(place))


def why_no_classes(place: Place) -> InputError:
    listing = place.folders
    if isinstance(listing, Listing):
        classes = sorted({entry.label for entry in listing.entries})
        reason = (
            f"{', '.join(classes[:3])} in {place.tree.path} look like batches, not classes. If they are the "
            f"classes, move {[*_passed_over(place), *_unread(place)][0]} away."
        )
    else:
        reason = str(listing)
    reasons = [reason, *unused_tables(place).values(), *map(_save_as_csv, _unread(place)[:1])]
    return InputError("\n".join(reasons))


def _read(listing: Listing, place: Place) -> Listing:
    for name in place.loose_files(_SPREADSHEETS):
        if is_named_for_labels(name):
            raise InputError(f"{_save_as_csv(name)} If the folders are the classes, move it away.")
    return listing.noting(
        *(f"labels come from the folders, not from {name}" for name in _passed_over(place)[:1])
    )


def _passed_over(place: Place) -> list[str]:
    return [*unused_tables(place), *filter(JSON_LABELS.fullmatch, place.loose_files((".json",)))]


def _unread(place: Place) -> list[str]:
    others = place.loose_files((*UNREAD_SUFFIXES, ".txt", ".json", ".npz"))
    return [
        name
        for name in others
        if name.lower().endswith(_SPREADSHEETS) or is_named_for_labels(name) or "annot" in name.lower()
    ]


def _save_as_csv(name: str) -> str:
    return f'{name} may hold labels in a form that we do not read. Save it as a CSV of "file" and "label".'

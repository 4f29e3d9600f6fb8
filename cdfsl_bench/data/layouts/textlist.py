"""Text files with an image on each line: Caffe's lists, and those of Tiny ImageNet and Oxford Pets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from cdfsl_bench.data.files import IMAGE_SUFFIXES
from cdfsl_bench.data.layouts.classfolders import has_class_folders
from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.labelfiles import is_named_for_labels
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name, split_within
from cdfsl_bench.data.layouts.place import Place
from cdfsl_bench.data.layouts.table import read_bytes, read_text
from cdfsl_bench.records.errors import InputError

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Tiny ImageNet adds a box after the label.
_LINE = re.compile(rf"(?P<file>.+?(?:{_SUFFIX}))[\s,;]+(?P<label>[^\t]+?)(?:(?:\s+\d+){{4}})?", re.IGNORECASE)
# An image's id, and the numbers of its class, species and breed.
_PETS_LINE = re.compile(r"(?P<file>(?P<label>\S+)_\d+)(?: \d+){3}")


def read_text_lists(place: Place) -> Listing | None:
    """Beside class folders, such lists only cut splits from them."""
    names = place.loose_files((".txt",))
    if not place.chosen:
        names = [name for name in names if is_named_for_labels(name) and _starts_as(_LINE, place, name)]
    if not names or (not place.chosen and has_class_folders(place)):
        return None
    splits = {name: split_within(PurePosixPath(name).stem) for name in names}
    if len(names) > 1 and len(set(splits.values()) - {""}) < len(names):
        raise place.choice_of_files(f"several files hold labels: {', '.join(names)}", names)
    return _read("text list", _LINE, splits, place)


def read_tiny_imagenet(place: Place) -> Listing | None:
    """Class folders for training. Once a script has sorted the others into folders too, the list says nothing new."""
    names = [PurePosixPath(name) for name in place.loose_files(("/val_annotations.txt",))]
    if len(names) != 1 or not any(
        name.rpartition("/")[0] == f"{names[0].parent}/images" for name in place.tree.images
    ):
        return None
    train = f"{names[0].parent.with_name('train')}/"
    below = [
        (path, path.removeprefix(train).split("/")) for path in place.tree.images if path.startswith(train)
    ]
    in_folders = [Listed(path, class_name(parts[0]), "train") for path, parts in below if len(parts) > 1]
    listing = _read("Tiny ImageNet", _LINE, {str(names[0]): "val"}, place)
    return replace(listing, entries=in_folders + listing.entries)


def read_pets(place: Place) -> Listing | None:
    names = [
        name
        for name in place.loose_files(("trainval.txt", "test.txt"))
        if _starts_as(_PETS_LINE, place, name)
    ]
    splits = {name: "test" if name.endswith("test.txt") else "train" for name in names}
    return _read("Oxford Pets", _PETS_LINE, splits, place) if names and not place.chosen else None


def _read(layout: str, line_form: re.Pattern[str], splits: dict[str, str], place: Place) -> Listing:
    def listed_in(name: str, split: str) -> Iterator[tuple[str, Listed]]:
        for number, line in enumerate(read_text(place.tree, name).splitlines(), 1):
            where, found = f"{name}, line {number}", line_form.fullmatch(line.strip())
            if found:
                path = place.finder.find(found["file"], name, hints=(split, "images"))
                yield where, Listed(path, class_name(found["label"]), split)
            elif line.strip():
                raise InputError(f"{where}: needs an image's path and then its label, not {line[:80]!r}.")

    placed = (pair for name, split in splits.items() for pair in listed_in(name, split))
    return replace(listing_of(layout, placed), files=tuple(splits))


def _starts_as(line_form: re.Pattern[str], place: Place, name: str) -> bool:
    lines = read_bytes(place.tree, name, 4096).decode("utf-8-sig", "replace").strip().splitlines()
    return bool(lines and line_form.fullmatch(lines[0].strip()))

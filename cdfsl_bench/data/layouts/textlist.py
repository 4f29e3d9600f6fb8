"""A text file with an image and its label on each line, as Caffe's lists and Tiny ImageNet's validation list have."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from cdfsl_bench.data.files import IMAGE_SUFFIXES
from cdfsl_bench.data.layouts.classfolders import has_class_folders
from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.labelfiles import is_named_for_labels
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name, split_within
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.table import read_bytes, read_text
from cdfsl_bench.records.errors import InputError

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Tiny ImageNet adds a box after the label.
_LINE = re.compile(rf"(?P<file>.+?(?:{_SUFFIX}))[\s,;]+(?P<label>[^\t]+?)(?:(?:\s+\d+){{4}})?", re.IGNORECASE)


def claim_text_lists(place: Place) -> Claim | None:
    """Beside class folders, such lists only cut splits from them."""
    names = place.loose_files((".txt",))
    if not place.chosen:
        names = [name for name in names if is_named_for_labels(name) and _starts_as_a_list(place, name)]
        if names and has_class_folders(place):
            return None
    if not names:
        return None
    return Claim(names[0], lambda: _read(place, names), is_sure=bool(place.chosen))


def _read(place: Place, names: list[str]) -> Listing:
    splits = [split_within(PurePosixPath(name).stem) for name in names]
    if len(names) > 1 and not (all(splits) and len(set(splits)) == len(splits)):
        raise InputError(f"several files hold labels: {', '.join(names)}. Point at the one to use.")
    return listing_of("text list", (pair for name in names for pair in listed_in(place, name)))


def listed_in(place: Place, name: str) -> Iterator[tuple[str, Listed]]:
    split = split_within(PurePosixPath(name).stem)
    for number, line in enumerate(read_text(place.tree, name).splitlines(), 1):
        if not line.strip():
            continue
        where, found = f"{name}, line {number}", _LINE.fullmatch(line.strip())
        if not found:
            raise InputError(f"{where}: needs an image's path and then its label, not {line[:80]!r}.")
        path = place.finder.find(found["file"], name, hints=(split,))
        yield where, Listed(path, class_name(found["label"]), split)


def _starts_as_a_list(place: Place, name: str) -> bool:
    lines = read_bytes(place.tree, name, 4096).decode("utf-8-sig", "replace").strip().splitlines()
    return bool(lines and _LINE.fullmatch(lines[0].strip()))

"""Tiny ImageNet: class folders for training, and a list for the validation images, which lie in one folder."""

import posixpath

from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.listing import Listed, Listing, class_name
from cdfsl_bench.data.layouts.place import Claim, Place
from cdfsl_bench.data.layouts.textlist import listed_in

LIST_NAME = "val_annotations.txt"


def claim_tiny_imagenet(place: Place) -> Claim | None:
    """Once a script has sorted the validation images into folders, the list says nothing new."""
    names = [name for name in place.loose_files((".txt",)) if posixpath.basename(name) == LIST_NAME]
    if place.chosen or len(names) != 1:
        return None
    folder = posixpath.join(posixpath.dirname(names[0]), "images")
    if not any(posixpath.dirname(name) == folder for name in place.tree.images):
        return None
    return Claim(names[0], lambda: _read(place, names[0]))


def _read(place: Place, name: str) -> Listing:
    train = posixpath.join(posixpath.dirname(posixpath.dirname(name)), "train/")
    below = [
        (path, path.removeprefix(train).split("/")) for path in place.tree.images if path.startswith(train)
    ]
    placed = [(path, Listed(path, class_name(parts[0]), "train")) for path, parts in below if len(parts) > 1]
    return listing_of("Tiny ImageNet", [*placed, *listed_in(place, name)])

"""The clip, slide or patient that an image comes from, where its folder or its name tells."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from cdfsl_bench.data.layouts.listing import (
    NUMBERED_SOURCE,
    UNLABELLED,
    Listed,
    class_name,
    names_a_source,
    split_within,
)

Folders = tuple[str, ...]
# A class, and the path of a folder with images of it.
Place = tuple[str, str]

# Folders that say what kind of file they hold, and nothing of where it came from.
_PLAIN_FOLDERS = {
    *("images", "image", "imgs", "img", "photos", "pictures", "frames", "tiles", "data", "jpg", "png"),
    *("original", "originals", "output", "aug", "augmented"),
}
_WORD = re.compile(r"[a-z]{3}|mp4")
_SOURCE_IN_NAME = (
    # clip3_0001, patient_12_left
    re.compile(rf"(?P<source>(?:.*?[ _.-])??{NUMBERED_SOURCE})[ _.-]+\S.*"),
    # beach_frame0001, beach_mp4-12
    re.compile(r"(?P<source>.+?)[ _.-]+(?P<word>frame|mp4|avi|mov|mkv)[ _-]?\d.*"),
    # a17_tile_3_4; but `apple_slice_1` only says what it shows.
    re.compile(r"(?P<source>.*?\d.*?)[ _.-]+(?P<word>tile|patch|slice)[ _-]?\d.*"),
)


def find_sources(entries: list[Listed]) -> list[tuple[str, ...]]:
    """For each image, names such as "folder:cat/clip7" and "source:cat/clip3". A stated group overrules them.

    Classes often number their clips alike, so a name holds only within its class.
    """
    places = [(entry.label, entry.path.rpartition("/")[0]) for entry in entries]
    folders = _group_folders(set(places))
    found = []
    for entry, place in zip(entries, places, strict=True):
        names: tuple[str, ...] = ()
        if not entry.groups:
            if place in folders:
                names += (f"folder:{entry.label}/{folders[place]}",)
            if source := _source_in_name(entry):
                names += (f"source:{entry.label}/{source}",)
        found.append(names)
    return found


def _source_in_name(entry: Listed) -> str:
    stem = entry.path.rpartition("/")[2].rpartition(".")[0].lower()
    if not _WORD.search(stem):
        return ""  # Most names are a number or a code, and this is the quick way to see it.
    for pattern in _SOURCE_IN_NAME:
        if found := pattern.fullmatch(stem):
            # In the class "person", `person_1_2` only counts files, and so does `cat_frame_1` in "cat".
            label = entry.label.lower()
            if found["word"] not in re.findall(r"[a-z]+", label) and found["source"] != label:
                return found["source"]
    return ""


def _group_folders(places: set[Place]) -> dict[Place, str]:
    """For each class and folder with its images, the folder on the way there that makes a group."""
    parts = {place: _telling_parts(*place) for place in places}
    wrappers = _shared_depth(parts.values())
    inside = _inside_classes(parts)
    # A class's groups are the first folders in which its images part ways. Where a class has one folder,
    # that is a group if it lies as deep as the groups of other classes do.
    depths = {
        label: _shared_depth(each.values()) for label, each in inside.items() if len(set(each.values())) > 1
    }
    usual_depth = min(depths.values(), default=None)
    groups = {}
    for (label, folder), folders in parts.items():
        found = [part for part in folders[wrappers:] if part != label and names_a_source(part)]
        # Without labels, any other folder may just as well be a class.
        if usual_depth is not None and label != UNLABELLED:
            found += inside[label][folder][depths.get(label, usual_depth) :]
        if found:
            groups[label, folder] = found[0]
    return groups


def _inside_classes(parts: dict[Place, Folders]) -> dict[str, dict[str, Folders]]:
    """By class and folder, the part of the path that lies within the class."""
    classes_below = defaultdict(set)
    for (label, _), folders in parts.items():
        for depth in range(len(folders)):
            classes_below[folders[: depth + 1]].add(label)
    inside: dict[str, dict[str, Folders]] = defaultdict(dict)
    for (label, folder), folders in parts.items():
        if label in folders:
            start = len(folders) - folders[::-1].index(label)
        else:
            # A label file's images may lie anywhere. Folders that mix classes, such as batches, are no groups.
            start = sum(len(classes_below[folders[: depth + 1]]) > 1 for depth in range(len(folders)))
        inside[label][folder] = folders[start:]
    return inside


def _shared_depth(paths: Iterable[Folders]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _telling_parts(label: str, folder: str) -> Folders:
    parts = map(class_name, filter(None, folder.split("/")))
    return tuple(part for part in parts if part == label or not _is_plain(part))


def _is_plain(folder: str) -> bool:
    """`train_clip7` is a clip, and `seg_train` a split."""
    return folder.lower() in _PLAIN_FOLDERS or bool(split_within(folder) and not re.search(r"\d", folder))

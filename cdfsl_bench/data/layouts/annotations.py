"""Masks and overlays that lie among the photos: suspected by their names, and confirmed by their pixels.

A mask has a few flat colours, so photos of people in masks stay. A label file may list any image, masks
included.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from cdfsl_bench.data.decode import decode
from cdfsl_bench.data.files import Tree, UnreadableError

# Drawn on the photo, or in many colours, so only the name and the photo beside it can tell.
_OVERLAY_WORDS = {"overlay", "overlays", "annotated", "annotation", "annotations", "superpixels"}
_MASK_WORDS = {
    *("mask", "masks", "msk", "seg", "segs", "segmask", "segmentation", "segmentations", "trimap", "trimaps"),
    *("gt", "groundtruth", "truth", "label", "labels", "anno", "annot", "roi", "contour", "outline"),
    *_OVERLAY_WORDS,
}
_PHOTO_WORDS = {"image", "img", "photo", "sat", "rgb"}
_HAS_MASK_WORD = re.compile("|".join(_MASK_WORDS))
_LAST_WORD = re.compile(r"(.+)([ _.-][a-z][a-z0-9]*)")
_FILES_EXAMINED = 8
_MASK_COLOURS = 32


class _Suspect(NamedTuple):
    name: str
    photo: str
    # Whether the names alone tie it to that photo.
    paired: bool


def find_annotations(tree: Tree) -> set[str]:
    """Files that are named alike are judged together, by a few of them."""
    by_folder = defaultdict(list)
    for name in tree.images:
        by_folder[name.rpartition("/")[0]].append(name)
    by_mark = defaultdict(list)
    for mark, suspect in _in_mask_folders(by_folder):
        by_mark[mark].append(suspect)
    for names in by_folder.values():
        for mark, suspect in [*_with_mask_words(names), *_with_other_endings(names)]:
            by_mark[mark].append(suspect)
    return {
        suspect.name
        for mark, suspects in by_mark.items()
        if _are_annotations(tree, mark, suspects)
        for suspect in suspects
    }


def _in_mask_folders(by_folder: dict[str, list[str]]) -> Iterator[tuple[str, _Suspect]]:
    """As in `masks/7.png`. Most files of such a folder must have a photo of their name elsewhere."""
    marked: dict[str, list[str]] = defaultdict(list)
    for folder, names in by_folder.items():
        parts = [part for part in folder.split("/") if _is_mask_folder(part)]
        marked[parts[-1].lower() if parts else ""] += names
    if len(marked) < 2:
        return
    namesakes: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for part in sorted(marked):
        for name in marked[part]:
            namesakes[_bare(name)][part] = name
    for part in filter(None, marked):
        # A class may be called "mask" or "labels", and number its files as the other classes do.
        sure = part in ("masks", "annotations", "overlays")
        suspects = []
        for name in marked[part]:
            photo = next((photo for where, photo in namesakes[_bare(name)].items() if where != part), "")
            suspects.append(_Suspect(name, photo, sure))
        if 2 * sum(bool(suspect.photo) for suspect in suspects) >= len(suspects):
            yield from ((f"{part}/", suspect) for suspect in suspects)


def _is_mask_folder(part: str) -> bool:
    """`lung masks` and `SegmentationClass` may be, but `label_3` is a class."""
    words = _words(part)
    return bool(_MASK_WORDS.intersection(words)) and not words[-1].isdecimal()


def _with_mask_words(names: list[str]) -> Iterator[tuple[str, _Suspect]]:
    """As in `7_mask.png` or `seg-7.png`, in a folder that also has files without that word."""
    suspects = {
        name: words[-1]
        for name in names
        if _HAS_MASK_WORD.search(name.rpartition("/")[2].lower())
        and (words := [word for word in _words(_stem(name)) if word in _MASK_WORDS])
    }
    for mark in set(suspects.values()):
        photos = {_bare(name): name for name in names if suspects.get(name) != mark}
        for name in [name for name, word in suspects.items() if word == mark and photos]:
            # `7_mask_1.png` is a second mask of `7.png`.
            photo = photos.get(_bare(name)) or photos.get(_bare(name)[:-1])
            yield mark, _Suspect(name, photo or next(iter(photos.values())), paired=photo is not None)


def _with_other_endings(names: list[str]) -> Iterator[tuple[str, _Suspect]]:
    """As in `7_lesion.png` or `7.png` beside `7.jpg`, where the folder has several such pairs."""
    by_stem = defaultdict(list)
    for name in names:
        by_stem[_stem(name).lower()].append(name)
    by_ending = defaultdict(list)
    for stem, twins in by_stem.items():
        if len(twins) == 2:
            for name, photo in (twins, twins[::-1]):
                by_ending[name[name.rindex(".") :]].append(_Suspect(name, photo, paired=False))
        elif (found := _LAST_WORD.fullmatch(stem)) and found[1] in by_stem:
            by_ending[found[2]].append(_Suspect(twins[0], by_stem[found[1]][0], paired=False))
    for ending, suspects in by_ending.items():
        if len(suspects) >= max(2, len(names) / 10):
            yield from ((f"*{ending}", suspect) for suspect in suspects)


def _are_annotations(tree: Tree, mark: str, suspects: list[_Suspect]) -> bool:
    paired = 2 * sum(suspect.paired for suspect in suspects) > len(suspects)
    if paired and mark.rstrip("/") in _OVERLAY_WORDS:
        return True
    masks = [suspect.name for suspect in suspects]
    photos = [suspect.photo for suspect in suspects if suspect.photo]
    # In a set of drawings, being flat says nothing.
    return _mostly_flat(tree, masks) and (paired or not _mostly_flat(tree, photos))


def _mostly_flat(tree: Tree, names: list[str]) -> bool:
    examined = names[:: max(1, len(names) // _FILES_EXAMINED)]
    try:
        return 2 * sum(is_flat(tree.read(name)) for name in examined) > len(examined)
    except UnreadableError:
        return False


def is_flat(content: bytes) -> bool:
    """Whether the picture is regions of a few colours, or black and bright with only its edges between."""
    try:
        image = decode(content, None)
    except UnreadableError:
        return False
    if max(image.size) > 512:
        image = image.resize((512, 512), Image.Resampling.NEAREST)
    shades = np.asarray(image).max(axis=2)
    if image.getcolors(_MASK_COLOURS):
        # A dim photo has few colours too, but changes between most neighbours.
        return bool(np.mean(shades[1:] != shades[:-1]) < 0.5)
    white, between = np.mean(shades > 223), np.mean((shades > 31) & (shades <= 223))
    return bool(white > 0 and between <= min(0.1, float(white)))


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\da-zA-Z_]+", text)]


def _bare(name: str) -> tuple[str, ...]:
    """What a photo's name and its mask's have in common."""
    return tuple(word for word in _words(_stem(name)) if word not in _MASK_WORDS and word not in _PHOTO_WORDS)

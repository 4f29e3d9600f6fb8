"""Which images of a set belong together, and so must stay on one side of any split."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.copies import find_copies
from cdfsl_bench.data.layouts.listing import Listed
from cdfsl_bench.data.likeness import join_copies, merged
from cdfsl_bench.data.sources import find_sources
from cdfsl_bench.records.base import key_of

_JOINS_VERSION = 1
# What a reader is told of the groups that no column states.
_NOTES = {
    "photo": "by their names, {images:,} images are versions of {groups:,} photo(s), such as {example}; "
    "the versions of a photo are one group",
    "folder": "{images:,} images lie in {groups:,} folder(s) within their classes, such as {example}; "
    "each folder is one group",
    "source": "by their names, {images:,} images come from {groups:,} clip(s), slide(s) or subject(s), such as "
    "{example}; each is one group",
}


class GroupNames(NamedTuple):
    own: tuple[str, ...] = ()
    # These, and all that other images link to them; sorted.
    linked: tuple[str, ...] = ()


def name_groups(entries: list[Listed]) -> dict[Listed, GroupNames]:
    """The names of each image that has any, from its layout and its path."""
    # A pack's own name says nothing of the images in it.
    named = [entry._replace(path=entry.named) if entry.named else entry for entry in entries]
    own = [
        (*entry.groups, *sources, *([f"photo:{photo}"] if photo else []))
        for entry, sources, photo in zip(entries, find_sources(named), find_copies(named), strict=True)
    ]
    groups = merged(np.arange(len(entries)), _pairs(own)).tolist()
    names: dict[int, set[str]] = defaultdict(set)
    for group, each in zip(groups, own, strict=True):
        if each:
            names[group].update(each)
    shared = {group: tuple(sorted(each)) for group, each in names.items()}
    return {
        entry: GroupNames(each, shared[group])
        for entry, each, group in zip(entries, own, groups, strict=True)
        if each
    }


def group_images(
    entries: list[Listed], names: list[GroupNames], digests: list[str], signatures: np.ndarray, cache: Cache
) -> tuple[np.ndarray, list[str]]:
    """One number for all images that a name, equal bytes or one picture links; and notes."""
    named = merged(np.arange(len(entries)), _pairs(each.linked[:1] for each in names))
    known = merged(named, _equal_pairs(np.array(digests)))
    pairs = _equal_pairs(copies_by_content(signatures, cache))
    notes = _name_notes(entries, names)
    new = pairs[:, known[pairs[0]] != known[pairs[1]]]
    if new.size:
        first, second = sorted(entries[index].path for index in new[:, 0])
        notes.append(
            f"by their pixels, {len(np.unique(new)):,} images are copies of one another, such as {first} and "
            f"{second}; the copies of a picture are one group"
        )
    return merged(known, new), notes


def copies_by_content(signatures: np.ndarray, cache: Cache) -> np.ndarray:
    """`join_copies`, worked out once for each set."""
    if not signatures.any():
        return np.arange(len(signatures))
    key = key_of(_JOINS_VERSION, hashlib.sha256(signatures.tobytes()).hexdigest())
    return np.load(cache.fetch("indexes", f"{key}.npy", lambda path: np.save(path, join_copies(signatures))))


def _pairs(values: Iterable[tuple[str, ...]]) -> np.ndarray:
    """Each image with the first one that has any of its values: (2, pairs)"""
    first: dict[str, int] = {}
    pairs = [
        (earliest, index)
        for index, each in enumerate(values)
        for value in each
        if (earliest := first.setdefault(value, index)) != index
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _equal_pairs(values: np.ndarray) -> np.ndarray:
    """Each image with the first one that has its value: (2, images)"""
    _, first, value = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([first[value], np.arange(len(values))])


def _name_notes(entries: list[Listed], names: list[GroupNames]) -> list[str]:
    paths = defaultdict(list)
    for entry, each in zip(entries, names, strict=True):
        for name in each.own:
            paths[name].append(entry.path)
    notes = []
    for kind, note in _NOTES.items():
        if groups := [each for name, each in paths.items() if len(each) > 1 and name.startswith(f"{kind}:")]:
            notes.append(
                note.format(images=sum(map(len, groups)), groups=len(groups), example=min(map(min, groups)))
            )
    return notes

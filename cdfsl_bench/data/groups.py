"""Which images of a set belong together, and so must stay on one side of any split."""

import hashlib
from collections import defaultdict

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.likeness import join_copies, linked, merged
from cdfsl_bench.records.base import key_of

_JOINS_VERSION = 1


def all_names(own: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Each image's names, and all that other images link to them; sorted."""
    groups, names = linked(own).tolist(), defaultdict[int, set[str]](set)
    for group, each in zip(groups, own, strict=True):
        if each:
            names[group].update(each)
    shared = {group: tuple(sorted(each)) for group, each in names.items()}
    return [shared.get(group, ()) for group in groups]


def group_images(
    paths: list[str], names: list[tuple[str, ...]], digests: list[str], signatures: np.ndarray, cache: Cache
) -> tuple[np.ndarray, list[str]]:
    """One number for all images that a name, equal bytes or one picture links; and notes."""
    known = merged(linked([each[:1] for each in names]), _equal_pairs(np.array(digests)))
    pairs = _equal_pairs(copies_by_content(signatures, cache))
    new, notes = pairs[:, known[pairs[0]] != known[pairs[1]]], []
    if new.size:
        first, second = sorted(paths[index] for index in new[:, 0])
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


def _equal_pairs(values: np.ndarray) -> np.ndarray:
    """Each image with the first one that has its value: (2, images)"""
    _, first, value = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([first[value], np.arange(len(values))])

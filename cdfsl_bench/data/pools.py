"""Cutting a set into pools. Every cut depends only on the images and a seed, and keeps groups whole."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import REPORT_POOLS


@dataclass(frozen=True, eq=False)
class Halves:
    """The half that a search may look at, and the half that results are reported on."""

    search: ImageSet
    report: ImageSet


def split_for_search(images: ImageSet, seed: int, selection: str = "held-out-images") -> Halves:
    if selection == "held-out-classes":
        order = np.random.PCG64(seed_of("classes", seed)).random_raw(len(images.classes)).argsort()
        reported = np.isin(images.labels, order[len(order) // 2 :])
        # A group with images in both halves is reported on, and never searched on.
        return Halves(
            images.subset(~np.isin(images.groups, images.groups[reported])), images.subset(reported)
        )
    chosen = pick(images, images.counts // 2, seed_of("split", seed))
    return Halves(images.subset(chosen), images.subset(~chosen))


def report_pool(images: ImageSet, pool: str, seed: int) -> ImageSet:
    """The whole set, or what one of the rules in `REPORT_POOLS` keeps from its search."""
    rules = [rule for rule, name in REPORT_POOLS.items() if name == pool]
    return split_for_search(images, seed, rules[0]).report if rules else images


def search_pool(images: ImageSet, selection: str, seed: int, images_per_class: int) -> ImageSet:
    """The labelled images of a target that a search and its metric see."""
    half = split_for_search(images, seed, selection).search
    return half.subset(cap(half, images_per_class, seed))


def cap(images: ImageSet, per_class: int | None, seed: int) -> np.ndarray:
    """A mask of about `per_class` images of each class, and never of none."""
    if per_class is None:
        return np.ones(len(images), bool)
    chosen = pick(images, np.minimum(images.counts, per_class), seed_of("cap", seed))
    # A class whose groups are all far above the cap would vanish, so it keeps its smallest group.
    for label in np.setdiff1d(images.labels, images.labels[chosen]):
        groups, sizes = np.unique(images.groups[images.labels == label], return_counts=True)
        chosen |= images.groups == groups[sizes.argmin()]
    return chosen


def pick(images: ImageSet, wanted: np.ndarray, seed: int) -> np.ndarray:
    """A random mask with `wanted[c]` images of class c, or as close to that as whole groups come."""
    _, first, group_of, sizes = np.unique(
        images.groups, return_index=True, return_inverse=True, return_counts=True
    )
    # A bit generator's raw stream is the one that NumPy promises never to change.
    sort_keys = np.random.PCG64(seed).random_raw(len(images))[first]
    chosen = np.zeros(len(sizes), bool)
    missing = np.array(wanted, dtype=np.int64)

    # Groups of several images go first, each side taking its share of them; single images fill the gaps.
    by_group, ends = np.argsort(group_of, kind="stable"), np.cumsum(sizes)
    share = (missing / np.maximum(images.counts, 1)).tolist()
    owed = [0.0] * len(missing)
    labels = images.labels[by_group].tolist()
    shared = np.flatnonzero(sizes > 1)
    for group in shared[np.argsort(sort_keys[shared])].tolist():
        members = Counter(labels[ends[group] - sizes[group] : ends[group]]).items()
        for label, count in members:
            owed[label] += count * share[label]
        # Taking the group must bring its classes closer to their share than leaving it does.
        gain = sum(count * (2 * owed[label] - count) for label, count in members)
        if gain > 0 or (gain == 0 and sort_keys[group] & 1):
            chosen[group] = True
            for label, count in members:
                owed[label] -= count
    missing -= np.bincount(images.labels[chosen[group_of]], minlength=len(missing))

    single = np.flatnonzero(sizes == 1)
    single = single[np.lexsort((sort_keys[single], images.labels[first[single]]))]
    single_labels = images.labels[first[single]]
    rank = np.arange(len(single)) - np.searchsorted(single_labels, single_labels)
    chosen[single[rank < missing[single_labels]]] = True
    return chosen[group_of]


def training_pool(source: ImageSet, images_per_class: int | None = None) -> ImageSet:
    """The source's `train` split, or all of it if it has none."""
    in_train = source.splits == "train"
    pool = source.subset(in_train) if in_train.any() else source
    if len(pool.classes) < 2:
        raise InputError(f"{source.name} has one class; source training needs at least two.")
    return pool.subset(cap(pool, images_per_class, seed=0))

"""Drawing episodes in which no query belongs to the group of a support.

An episode with a clash is drawn again: one group of each class is kept for the queries, the supports come
from the others, and the queries from every group without a support. Where that leaves too few images, some
are taken twice.
"""

import numpy as np

from cdfsl_bench.records.errors import InputError

CHUNK_CELLS = 1 << 21
WAY_OUT = (
    "Add images from other groups. Or, if it does not matter here that a query resembles a support, add "
    "--groups ignored (`groups: ignored` under `protocol` in a sweep file)."
)

_ATTEMPTS = 50


def keep_apart(
    picked: np.ndarray, shots: int, labels: np.ndarray, groups: np.ndarray, seed: int, first: int
) -> np.ndarray:
    """Draw again each episode that has a group among both its supports and its queries.

    picked: (episodes, ways, supports + queries) indices of the episodes from number `first` on

    One group of each class is kept for the queries, supports come from the others, and queries from every group
    without a support. Where that leaves too few images, some are taken twice. Where classes share groups, the
    groups kept for some can be all that another has, and then others are tried.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    picked, clashing = picked.copy(), np.arange(len(picked))
    for attempt in range(_ATTEMPTS):
        queries, supports = groups[picked[clashing, :, shots:]], groups[picked[clashing, :, :shots]]
        clashing = clashing[shares_a_group(queries, supports).any(axis=(1, 2))]
        if not len(clashing):
            return picked
        picked[clashing] = _draw_apart(
            picked[clashing], shots, labels, groups, seed + 2 * attempt, first + clashing
        )
    raise InputError(
        "the images to draw from have too few groups (patients, clips or photos) to give each class of an episode "
        f"supports from some and queries from others.\n{WAY_OUT}"
    )


def _draw_apart(
    picked: np.ndarray, shots: int, labels: np.ndarray, groups: np.ndarray, seed: int, episodes: np.ndarray
) -> np.ndarray:
    """Other images of the same classes for these episodes."""
    counts = np.bincount(labels)
    # Each class's images, with its last one repeated up to the largest class's size.
    places = (np.cumsum(counts) - counts)[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    members, real = np.argsort(labels, kind="stable")[places], np.arange(counts.max()) < counts[:, None]
    drawn, step = [], max(1, CHUNK_CELLS // (picked.shape[1] * counts.max()))
    for start in range(0, len(picked), step):
        part = slice(start, start + step)
        classes, numbers = labels[picked[part, :, 0]], episodes[part, None, None]
        images, free = members[classes], real[classes]
        group_of, sort_keys = groups[images], _random_keys(seed, numbers, images)
        kept = np.take_along_axis(
            group_of, _random_keys(seed + 1, numbers, group_of).argmin(axis=2)[..., None], axis=2
        )
        supports = _take(sort_keys, free & ~shares_a_group(group_of, kept), free, shots)
        np.put_along_axis(free, supports, False, axis=2)
        apart = free & ~shares_a_group(group_of, np.take_along_axis(group_of, supports, axis=2))
        queries = _take(sort_keys, apart, free, picked.shape[2] - shots)
        drawn.append(np.take_along_axis(images, np.concatenate([supports, queries], axis=2), axis=2))
    return np.concatenate(drawn)


def shares_a_group(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each of an episode's groups is among its others. Both: (episodes, ...) of numbers from 0"""
    span = int(max(groups.max(), others.max())) + 1

    def numbered(values: np.ndarray) -> np.ndarray:
        return values + span * np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))

    return np.isin(
        numbered(groups), numbered(others), kind="table" if span * len(groups) < 1 << 27 else "sort"
    )


def _take(sort_keys: np.ndarray, wanted: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """The places of the first `count` wanted images of each class by key, or of allowed ones where none is wanted."""
    wanted = np.where(wanted.any(axis=2, keepdims=True), wanted, allowed)
    sort_keys = np.where(wanted, sort_keys, np.iinfo(np.uint64).max)
    best = np.argpartition(sort_keys, count - 1, axis=2)[..., :count]
    best = np.take_along_axis(best, np.take_along_axis(sort_keys, best, axis=2).argsort(axis=2), axis=2)
    return np.take_along_axis(best, np.arange(count) % wanted.sum(axis=2, keepdims=True), axis=2)


def _random_keys(seed: int, episodes: np.ndarray, things: np.ndarray) -> np.ndarray:
    """64 random bits for each thing in each episode, whatever else is drawn: the mixer of SplitMix64."""
    bits = (episodes.astype(np.uint64) << 32 | things.astype(np.uint64)) * np.uint64(
        0x9E3779B97F4A7C15
    ) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    return bits ^ bits >> 31

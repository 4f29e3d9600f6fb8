"""Episodes on random half-pools, whose spread gives the data interval."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.pools import pick
from cdfsl_bench.fewshot.episodes import Episodes, stream_episodes
from cdfsl_bench.fewshot.room import fitted_to
from cdfsl_bench.fewshot.sides import sides_of
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.protocol import ALL, Sampling
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES

FEWEST_PER_HALF = 20


def count_half_episodes(sampling: Sampling) -> int:
    """An episode with all queries is large. A half needs no more of them than the pool has, for a like error."""
    if sampling.queries == ALL:
        return min(max(sampling.episodes, FEWEST_PER_HALF), EPISODES_PER_HALF)
    return EPISODES_PER_HALF


def episodes_to_score(pool: ImageSet, sampling: Sampling) -> int:
    """The protocol's own, and those on half-pools."""
    has_halves = next(stream_half_pools(pool, sampling), None) is not None
    return sampling.episodes + (HALVES * count_half_episodes(sampling) if has_halves else 0)


def stream_half_pools(pool: ImageSet, sampling: Sampling) -> Iterator[Episodes]:
    """Episodes on each of `HALVES` random half-pools in turn; none if a half leaves a class too few images."""
    sides = sides_of(pool.splits)
    by_split = sampling.queries == ALL and sides.test is not None
    halves = half_pools(_by_class_and_side(pool) if by_split else pool, sampling.seed)
    fitting: Sampling | None = sampling.replace(episodes=count_half_episodes(sampling))
    for half in halves:
        if by_split and sides_of(pool.splits[half]).test != sides.test:
            return
        fitting = fitting and fitted_to(pool.labels[half], pool.splits[half], len(pool.classes), fitting)
    if fitting is None:
        return
    for stream, half in enumerate(halves, start=1):
        for drawn in stream_episodes(
            pool.labels[half], fitting, stream, pool.groups[half], pool.splits[half]
        ):
            yield Episodes(half[drawn.support], half[drawn.query], drawn.answers)


def half_pools(pool: ImageSet, seed: int) -> list[np.ndarray]:
    """The images of `HALVES` random halves of each class, with groups kept whole."""
    return [
        np.flatnonzero(pick(pool, pool.counts // 2, seed_of("half", seed, half))).astype(np.int32)
        for half in range(HALVES)
    ]


def _by_class_and_side(pool: ImageSet) -> ImageSet:
    """So that a half has half of a class's supports to draw from, and half of its queries."""
    sides = sides_of(pool.splits)
    strata, labels = np.unique(3 * pool.labels + sides.supports + 2 * sides.queries, return_inverse=True)
    return replace(pool, labels=labels, classes=tuple(map(str, strata)))

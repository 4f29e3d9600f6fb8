"""Whether a pool's episodes keep its groups apart, and what a reader of their results should know."""

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.apart import WAY_OUT, shares_a_group
from cdfsl_bench.fewshot.episodes import episodes_of
from cdfsl_bench.fewshot.sides import sides_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import ALL, Sampling

# A share of queries is counted on this many episodes.
EPISODES_COUNTED = 1000


def with_groups(sampling: Sampling, pool: ImageSet, wanted: str) -> Sampling:
    """`auto` keeps groups apart, except in a standard benchmark set. Without any group, the two are one protocol."""
    wanted = wanted if pool.wanted_groups == "auto" else pool.wanted_groups
    apart = wanted == "apart" or (wanted == "auto" and not pool.benchmark)
    if not (apart and _has_groups(pool)):
        return sampling.replace(groups="ignored")
    _refuse_a_class_of_one_group(pool)
    return sampling.replace(groups="apart")


def _refuse_a_class_of_one_group(pool: ImageSet) -> None:
    groups_in_class = np.bincount(np.unique([pool.labels, pool.groups], axis=1)[0])
    # A class of one image is too small for any episode, which is the more useful thing to hear.
    lone = np.flatnonzero((groups_in_class == 1) & (pool.counts > 1))
    if len(lone):
        first = np.argmax(pool.labels == lone[0])
        link = ", ".join(pool.group_names[first][:3]) or f"copies of {pool.paths[first]}"
        raise InputError(
            f'all {pool.counts[lone[0]]:,} images of class "{pool.classes[lone[0]]}" in {pool.own_name} are one group '
            f"({link}), so its queries cannot be kept apart from its supports.\n{WAY_OUT}"
        )


def group_notes(pool: ImageSet, sampling: Sampling) -> tuple[str, ...]:
    if not _has_groups(pool):
        return ()
    shared = repeated = asked = 0
    counted = sampling.replace(
        episodes=min(sampling.episodes, EPISODES_COUNTED if sampling.queries != ALL else 20)
    )
    for episodes in episodes_of(pool, counted):
        # With the class in the number, only a support of the query's own class counts.
        marks = pool.groups * len(pool.classes) + pool.labels
        shared += shares_a_group(marks[episodes.query], marks[episodes.support]).sum()
        repeated += (np.diff(np.sort(episodes.query, axis=1), axis=1) == 0).sum()
        asked += episodes.query.size
    shots = "at 1 shot" if sampling.shots == 1 else f"at {sampling.shots} shots"
    notes = []
    if shared:
        notes.append(
            f"{shots}, {_percent(shared / asked)} of the queries share a patient, lesion or photo with a support of "
            f"their class, which flatters every row; `groups: apart` (--groups apart) prevents it"
        )
    elif sampling.groups == "apart":
        notes.append("no query shares a patient, lesion or photo with a support of its episode")
    if repeated:
        notes.append(
            f"{shots}, so few images are left apart that {_percent(repeated / asked)} of the queries are repeats"
        )
    return tuple(notes)


def split_notes(pool: ImageSet, sampling: Sampling) -> tuple[str, ...]:
    if sampling.queries != ALL:
        return pool.split_notes()
    sides = sides_of(pool.splits)
    if sides.test is None:
        return (*pool.split_notes(), "it has no fixed test split, so every image but the supports is a query")
    return (
        f"supports come from its {sides.supports.sum():,} train images, and its {sides.queries.sum():,} "
        f"{sides.test} images are the queries",
    )


def _has_groups(pool: ImageSet) -> bool:
    return len(np.unique(pool.groups)) < len(pool)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"

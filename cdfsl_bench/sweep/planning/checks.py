"""The episodes on which a training is scored after each epoch. They never hold an image that they could flatter.

A large pool is cut to a quarter of the source's size, so that a check costs little beside an epoch, but to no
fewer than 20 images a class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import cap
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import ON_SOURCE
from cdfsl_bench.sweep.planning.columns import ReportPool
from cdfsl_bench.sweep.planning.selection import SearchPool, Study, fit_samplings

EPISODES = 500
# A set's images for a check are at most this share of the source's, but never fewer than this many a class.
SHARE_OF_SOURCE, LEAST_PER_CLASS = 0.25, 20


@dataclass(frozen=True, eq=False)
class EpochCheck:
    name: str
    pools: tuple[SearchPool, ...]

    @cached_property
    def key(self) -> str:
        return key_of([(pool.images.key, pool.samplings) for pool in self.pools])


def checks_for_studies(studies: Sequence[Study], trained_on: ImageSet) -> dict[str, EpochCheck]:
    """On a part of each study's own search pools."""
    return {
        study.name: EpochCheck(study.name, tuple(_smaller(pool, trained_on) for pool in study.pools))
        for study in studies
    }


def checks_on_source(
    source: ImageSet,
    trained_on: ImageSet,
    samplings: Sequence[Sampling],
    groups: str,
    columns: Sequence[ReportPool],
) -> dict[str, EpochCheck]:
    """On its validation classes, if it has enough of them and none is reported on."""
    images = source.subset(source.splits == "val")
    fitting = (
        fit_samplings(images, [with_groups(each, images, groups) for each in samplings])
        if len(images)
        else ()
    )
    if not fitting or images.among(trained_on).any():
        return {}
    seen = seen_by("search", images)
    if any(column.matcher.mask(column.pool, seen).any() for column in columns):
        return {}
    return {ON_SOURCE: EpochCheck(ON_SOURCE, (_smaller(SearchPool(images, fitting), trained_on),))}


def _smaller(pool: SearchPool, trained_on: ImageSet) -> SearchPool:
    samplings = [each.replace(episodes=min(each.episodes, EPISODES)) for each in pool.samplings]
    needed = max(LEAST_PER_CLASS, *(each.images_needed(len(pool.images.classes)) for each in samplings))
    per_class = max(needed, int(SHARE_OF_SOURCE * len(trained_on) / len(pool.images.classes)))
    part = pool.images.subset(cap(pool.images, per_class, samplings[0].seed))
    # Large groups can leave a class too few images.
    fitting = fit_samplings(part, samplings)
    return SearchPool(part, fitting) if fitting else SearchPool(pool.images, tuple(samplings))

"""Selection rules: which images a search sees, and which ones its winner is reported on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import cap, pick, split_for_search
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.fewshot.room import check_pool, fitted_to
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import ALL, REPORT_POOLS, Sampling
from cdfsl_bench.records.seen import Seen, joined
from cdfsl_bench.records.spec import SearchSpec

ALL_TARGETS = "all"


@dataclass(frozen=True, eq=False)
class SearchPool:
    """Images that trials are scored on, with one sampling for each shot count."""

    images: ImageSet
    samplings: tuple[Sampling, ...]
    # The third of them that is scored first where trials can be pruned.
    early: np.ndarray | None = None

    @cached_property
    def parts(self) -> list[ImageSet]:
        """The sets whose pixels a trial reads."""
        if self.early is None:
            return [self.images]
        return [self.images.subset(self.early), self.images.subset(~self.early)]


@dataclass(frozen=True, eq=False)
class Study:
    name: str
    pools: tuple[SearchPool, ...]
    # Images that only the finalists meet.
    fresh: tuple[SearchPool, ...]
    # The targets on which the winner is reported.
    reported_on: tuple[str, ...]
    seen: Seen


def build_studies(
    search: SearchSpec,
    samplings: Sequence[Sampling],
    groups: str,
    targets: Sequence[ImageSet],
    source: ImageSet | None,
) -> list[Study]:

    def study(sets: Sequence[ImageSet], target: ImageSet | None = None) -> Study:
        """A search on these sets, for one target or for all."""
        cuts = [
            _cut(images, search, [with_groups(each, images, groups) for each in samplings]) for images in sets
        ]
        pools, fresh = tuple(pool for pool, _ in cuts), tuple(pool for _, pool in cuts if pool)
        details = {"rule": search.selection, "target": target.fingerprint if target else None}
        seen = joined(seen_by("search", pool.images, **details) for pool in pools + fresh)
        if target is None:
            return Study(ALL_TARGETS, pools, fresh, tuple(each.name for each in targets), seen)
        return Study(target.name, pools, fresh, (target.name,), seen)

    if search.selection in REPORT_POOLS:
        return [
            study([split_for_search(each, samplings[0].seed, search.selection).search], each)
            for each in targets
        ]
    if search.selection == "leave-one-domain-out":
        if len(targets) < 2:
            raise InputError(
                "leave-one-domain-out searches on the other targets, and there is only one. "
                "Add a target, or use selection: held-out-images or source-validation."
            )
        return [study([other for other in targets if other is not each], each) for each in targets]
    if source is None or "val" not in source.splits:
        raise InputError(
            "source-validation searches on the source's `val` split, and this sweep has none. "
            "Add such a source, or use selection: held-out-images or leave-one-domain-out."
        )
    return [study([source.subset(source.splits == "val")])]


def check_classes_can_be_held_out(target: ImageSet, ways: int) -> None:
    if (half := len(target.classes) // 2) < ways:
        way_out = f"Lower protocol.ways to {half}, or use" if half > 1 else "Use"
        raise InputError(
            f"{target.own_name} has {len(target.classes)} classes, and holding classes out needs {2 * ways}: {ways} to "
            f"search on and {ways} to report on. {way_out} selection: held-out-images."
        )


def fit_samplings(images: ImageSet, samplings: Sequence[Sampling]) -> tuple[Sampling, ...]:
    """The samplings with as many queries as these images can serve; nothing if that is none."""
    fitting = [fitted_to(images.labels, images.splits, len(images.classes), each) for each in samplings]
    return tuple(filter(None, fitting)) if all(fitting) else ()


def _cut(
    images: ImageSet, search: SearchSpec, samplings: Sequence[Sampling]
) -> tuple[SearchPool, SearchPool | None]:
    seed = samplings[0].seed
    samplings = [sampling.replace(episodes=search.episodes) for sampling in samplings]
    if samplings[0].queries == ALL:
        # A capped pool has too few images of each split.
        images = replace(images, splits=np.full(len(images), ""))
    chosen = cap(images, search.images_per_class, seed)
    pool = images.subset(chosen)
    for sampling in sorted(samplings, key=lambda each: -each.shots):
        needed = sampling.replace(queries=1).images_needed(len(pool.classes))
        if search.images_per_class < needed:
            raise InputError(f"search.images_per_class must be at least {needed} for {sampling.shots} shots.")
        check_pool(pool, sampling.replace(queries=1), part="the search pool", flag="protocol.")

    third = pick(pool, pool.counts // 3, seed_of("early", seed))
    early = (
        third if search.prune_margin is not None and fit_samplings(pool.subset(third), samplings) else None
    )
    fresh = None
    if search.finalists > 1:
        unseen = images.subset(~chosen)
        if not fit_samplings(unseen, samplings):
            raise InputError(
                f"the search pool leaves too few images of {images.name} for the finalists to meet. "
                "Lower search.images_per_class, or remove search.finalists."
            )
        unseen = unseen.subset(cap(unseen, search.images_per_class, seed))
        fresh = SearchPool(unseen, fit_samplings(unseen, samplings))
    return SearchPool(pool, fit_samplings(pool, samplings), early), fresh

"""The pools that a sweep reports on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import report_pool
from cdfsl_bench.data.unseen import Matcher
from cdfsl_bench.fewshot.groups import group_notes, split_notes, with_groups
from cdfsl_bench.fewshot.room import POOL_NAMES, UNSEEN_PART, check_pool
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Pool, Sampling
from cdfsl_bench.records.result import Entry
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.planning.selection import check_classes_can_be_held_out


@dataclass(frozen=True, eq=False)
class ReportPool:
    """A pool that results are reported on, with a sampling for each shot count. `entry` lacks a row's own fields."""

    entry: Entry
    pool: ImageSet
    samplings: tuple[Sampling, ...]
    # Over the whole set that the pool is cut from.
    matcher: Matcher

    def without(self, seen: Seen, groups: str) -> "ReportPool":
        """Less the images that any row has seen, so that all rows stay on the same episodes."""
        rest = self.matcher.unseen(self.pool, seen)
        if rest is self.pool:
            return self
        try:
            _check_size(rest, self.samplings, part=UNSEEN_PART)
        except InputError as error:
            raise InputError(f"{self.pool.own_name}: {rest.notes[-1]}. So {error}") from None
        entry = self.entry.replace(left_out=self.matcher.touching(self.pool, seen).uses)
        return _column(entry, rest, self.samplings, groups, self.matcher)


def report_pools(
    spec: SweepSpec,
    samplings: Sequence[Sampling],
    targets: Sequence[ImageSet],
    source: ImageSet | None,
    trained_on: ImageSet | None,
    workdir: Workdir,
) -> list[ReportPool]:
    """The targets, and then the source's held-out classes if it has any.

    A metric learns from one half of a target, so beside whole targets its rows need a column of the other half.
    """
    most_ways = max(each.count_ways(2) for each in samplings)

    def column(data: Data, whole: ImageSet, images: ImageSet, **fields: Any) -> ReportPool:
        entry = Entry(name="", dataset=images.name, data=data, **fields)
        return _column(entry, images, samplings, spec.protocol.groups, Matcher(whole, workdir))

    def target_column(data: Data, target: ImageSet, kept: Pool) -> ReportPool:
        if kept == "report-classes":
            check_classes_can_be_held_out(target, most_ways)
        pool = report_pool(target, kept, spec.protocol.seed)
        if kept == "report":
            _check_size(pool, samplings, half_of=target)
        else:
            _check_size(pool, samplings, part=POOL_NAMES[kept])
        return column(data, target, pool, pool=kept)

    named = list(zip(spec.targets, targets, strict=True))
    columns = [target_column(data, target, spec.report_pool) for data, target in named]
    if spec.report_pool == "all" and spec.has_metric:
        columns += [target_column(data, target, "report") for data, target in named]
    if source is not None and trained_on is not None and spec.source is not None:
        test = source.subset(source.splits == "test")
        if len(test.classes) >= most_ways and not np.isin(test.classes, trained_on.classes).any():
            _check_size(test, samplings, part="the test split")
            columns.append(column(spec.source.data.replace(split="test"), source, test, role="source"))
    names = [target.name for target in targets]
    names += [each.entry.dataset for each in columns if each.entry.role == "source"]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f'two data sets are named "{repeated[0]}". Give one another name: {{data: PATH, name: NAME}}.'
        )
    return columns


def _column(
    entry: Entry, pool: ImageSet, samplings: Sequence[Sampling], groups: str, matcher: Matcher
) -> ReportPool:
    own = tuple(with_groups(each, pool, groups) for each in samplings)
    notes = dict.fromkeys(
        [*pool.notes, *split_notes(pool, own[0]), *(note for each in own for note in group_notes(pool, each))]
    )
    return ReportPool(entry.replace(data_notes=tuple(notes), standard=pool.standard), pool, own, matcher)


def _check_size(pool: ImageSet, samplings: Sequence[Sampling], **wording: Any) -> None:
    for sampling in sorted(samplings, key=lambda each: -each.shots):
        check_pool(pool, sampling, flag="protocol.", **wording)

"""The pools that a sweep reports on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import report_pool
from cdfsl_bench.fewshot.episodes import POOL_NAMES, check_pool
from cdfsl_bench.fewshot.groups import group_notes, with_groups
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Entry
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.planning.selection import check_classes_can_be_held_out, check_disjoint


@dataclass(frozen=True, eq=False)
class ReportPool:
    """A pool that results are reported on, with a sampling for each shot count. `entry` lacks only a name."""

    entry: Entry
    pool: ImageSet
    samplings: tuple[Sampling, ...]


def report_pools(
    spec: SweepSpec,
    samplings: Sequence[Sampling],
    targets: Sequence[ImageSet],
    source: ImageSet | None,
    trained_on: ImageSet | None,
) -> list[ReportPool]:
    """The targets, and then the source's held-out classes if it has any."""

    def column(
        data: Data, pool: ImageSet, part: str = "", /, half_of: ImageSet | None = None, **marks: Any
    ) -> ReportPool:
        for sampling in sorted(samplings, key=lambda each: -each.shots):
            check_pool(pool, sampling, part=part, flag="protocol.", half_of=half_of)
        own = tuple(with_groups(each, pool, spec.protocol.groups) for each in samplings)
        notes = dict.fromkeys([*pool.notes, *(note for each in own for note in group_notes(pool, each))])
        entry = Entry(
            name="", dataset=pool.name, data=data, data_notes=tuple(notes), standard=pool.standard, **marks
        )
        return ReportPool(entry, pool, own)

    columns, kept = [], spec.report_pool
    for data, target in zip(spec.targets, targets, strict=True):
        if trained_on is not None:
            check_disjoint(target, trained_on, "it would be reported on training images")
        if kept == "report-classes":
            check_classes_can_be_held_out(target, spec.protocol.ways)
        pool = report_pool(target, kept, spec.protocol.seed)
        if kept == "report":
            columns.append(column(data, pool, half_of=target, pool=kept))
        else:
            columns.append(column(data, pool, POOL_NAMES[kept], pool=kept))
    if source is not None and trained_on is not None and spec.source is not None:
        test = source.subset(source.splits == "test")
        if len(test.classes) >= spec.protocol.ways and not np.isin(test.classes, trained_on.classes).any():
            columns.append(
                column(spec.source.data.replace(split="test"), test, "the test split", role="source")
            )
    names = [each.entry.dataset for each in columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f'two data sets are named "{repeated[0]}". Give one another name: {{data: PATH, name: NAME}}.'
        )
    return columns

"""Everything that a sweep will do, worked out and checked before Ray starts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.fewshot.episodes import check_pool, make_protocol
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import OPTIONS, Method, Readout
from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.records.result import Entry, result_key
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.planning.dimensions import Dimensions, Point, build_dimensions
from cdfsl_bench.sweep.planning.file import SweepFile
from cdfsl_bench.sweep.planning.rows import NamedMethod, Rows
from cdfsl_bench.sweep.planning.selection import Study, build_studies, check_disjoint


@dataclass(frozen=True, eq=False)
class ReportPool:
    """A pool that results are reported on, with a protocol for each shot count. `entry` lacks only a name."""

    entry: Entry
    pool: ImageSet
    protocols: tuple[Protocol, ...]


@dataclass(frozen=True, eq=False)
class Evaluation:
    entry: Entry
    method: Method
    pool: ImageSet
    protocol: Protocol

    @property
    def key(self) -> str:
        return result_key(self.method, self.protocol)


class Plan:
    def __init__(
        self, file: SweepFile, workdir: Workdir, progress: Callable[[int, int], None] | None = None
    ) -> None:
        self.spec = spec = file.spec
        self.workdir = workdir
        self.builder = builder = Builder(workdir, file.folder, progress)
        targets = [builder.open(target) for target in spec.targets]
        source = spec.source and builder.open(spec.source.data)
        self.source_pool = spec.source and builder.source_pool(spec.source.data, spec.source.images_per_class)
        self._standard_source = (
            source.standard if source and spec.source and not spec.source.images_per_class else None
        )

        options = spec.protocol.model_dump(exclude={"shots", "pool"})
        samplings = [Sampling(shots=shots, **options) for shots in spec.protocol.shots]
        self.columns = _columns(spec, samplings, targets, source, self.source_pool)
        self.studies: list[Study] = (
            build_studies(spec.search, samplings, targets, source) if spec.search else []
        )
        self.rows = Rows(spec, builder)
        self.dimensions = self._check_search()
        self.key = self._identify()

    @property
    def faithfulness(self) -> bool:
        return self.spec.search is not None and self.spec.search.objective == "faithfulness"

    @property
    def trials_per_study(self) -> int:
        """A grid ends when it is used up."""
        search = self.spec.search
        if search is None or self.dimensions is None:
            return 0
        return int(min(search.trials, self.dimensions.size)) if search.sampler == "grid" else search.trials

    def settle_precision(self, known: str | None) -> None:
        """`known` is what an earlier start or the cluster's nodes chose. Without it, `auto` looks at this machine."""
        precision = known or self.spec.backbone.precision
        if precision == "auto":
            from cdfsl_bench.encoder.hardware import native_precision, pick_device

            precision = native_precision(
                "auto", pick_device("cpu" if self.spec.resources.gpus_per_trial == 0 else "auto")
            )
        self.builder.precision = precision

    def trial_methods(self, point: Point) -> tuple[Method, ...]:
        assert self.dimensions is not None
        return self.rows.with_fixed(self.dimensions.options(point))

    def trial_readout(self, point: Point) -> Readout:
        """With the rollout settings that a method forgets while its read-out weight is 0."""
        options = self.spec.method.given() | point
        return Readout(
            **{
                each.field: options.get(name, each.default)
                for name, each in OPTIONS.items()
                if each.section == "readout"
            }
        )

    def fixed_evaluations(self) -> list[Evaluation]:
        rows = [] if self.faithfulness else self.rows.fixed_rows()
        return [each for row in rows for each in self._evaluations(row, self.columns)]

    def tuned_evaluations(self, study: Study, point: Point, trial_id: int) -> list[Evaluation]:
        assert self.spec.search is not None
        methods = self.trial_methods(point)
        marks = {"selection": self.spec.search.selection, "trial_id": trial_id}
        source = [column for column in self.columns if column.entry.role == "source"]
        # Several winners meet on the source's classes, and need a name each there.
        name = "tuned" if len(self.studies) == 1 else f"tuned for {study.name}"
        return self._evaluations(
            NamedMethod("tuned", methods), self.columns_of(study), **marks
        ) + self._evaluations(NamedMethod(name, methods), source, **marks)

    def columns_of(self, study: Study) -> list[ReportPool]:
        return [column for column in self.columns if column.entry.dataset in study.reported_on]

    def searched_methods(self) -> list[Method]:
        """One method for each checkpoint that a trial can ask for, the first trial's first."""
        if self.dimensions is None:
            return []
        rest = self.dimensions.starting_points()[0]
        shares = self.dimensions["abandonment"].choices if "abandonment" in rest else ()
        points = [rest, *(rest | {"abandonment": share} for share in shares)]
        return [method for point in points for method in self.trial_methods(point)]

    def _evaluations(self, row: NamedMethod, columns: Iterable[ReportPool], **marks: Any) -> list[Evaluation]:
        marks |= {"name": row.name, "note": row.note, "standard_source": self._standard_source}
        return [
            Evaluation(column.entry.replace(**marks), method, column.pool, protocol)
            for column in columns
            for protocol in column.protocols
            for method in row.methods
        ]

    def _check_search(self) -> Dimensions | None:
        search = self.spec.search
        if search is None:
            return None
        fixed = self.rows.with_fixed({})[0]
        if fixed.finetune:
            raise InputError(
                "a trial cannot afford fine-tuning. Move `finetune` from `method` to a named method."
            )
        if len({self.rows.with_fixed({"head": head})[0].transductive for head in search.space.head}) > 1:
            raise InputError(
                "search.space.head mixes inductive and transductive heads, which are ranked apart. Keep one kind."
            )
        return build_dimensions(search, fixed, self.trial_readout({}))

    def _identify(self) -> str:
        """By content: moved files, more trials and other resources are the same run."""
        search = self.spec.search
        heads = [self.rows.with_fixed({"head": head}) for head in search.space.head] if search else []
        return key_of(
            [(each.entry.name, each.entry.dataset, each.key) for each in self.fixed_evaluations()],
            [(column.entry.dataset, column.protocols) for column in self.columns],
            [[pool.images.key for pool in study.pools] for study in self.studies],
            [method.key for method in self.searched_methods()],
            (self.spec.backbone.precision, search, self.trial_readout({}), heads),
        )


def training_jobs(methods: Iterable[Method]) -> dict[str, Method]:
    """One method for each distinct checkpoint that has to be trained, by the checkpoint's key."""
    return {method.weights_key: method for method in methods if method.training}


def name_training(method: Method) -> str:
    assert method.training is not None
    return f"train p={method.training.abandonment:g} seed={method.training.seed} ({method.weights_key[:6]})"


def _columns(
    spec: SweepSpec,
    samplings: Sequence[Sampling],
    targets: Sequence[ImageSet],
    source: ImageSet | None,
    trained_on: ImageSet | None,
) -> list[ReportPool]:
    def column(data: Data, pool: ImageSet, part: str, /, **marks: Any) -> ReportPool:
        for sampling in sorted(samplings, key=lambda each: -each.shots):
            check_pool(pool, sampling, part=part, flag="protocol.")
        entry = Entry(
            name="", dataset=pool.name, data=data, data_notes=pool.notes, standard=pool.standard, **marks
        )
        return ReportPool(
            entry, pool, tuple(make_protocol(pool, each, spec.backbone.image_size) for each in samplings)
        )

    held_out = spec.protocol.pool == "report" or (spec.search and spec.search.selection == "held-out-images")
    columns = []
    for data, target in zip(spec.targets, targets, strict=True):
        if trained_on is not None:
            check_disjoint(target, trained_on, "it would be reported on training images")
        if not held_out:
            columns.append(column(data, target, ""))
            continue
        half = split_for_search(target, spec.protocol.seed).report
        try:
            columns.append(column(data, half, "the report half", pool="report"))
        except InputError as error:
            raise InputError(
                f"{error}\nleave-one-domain-out and source-validation report on whole targets."
            ) from None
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

"""Everything that a sweep will do, worked out and checked before Ray starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.names import prompts_of, unnamed_classes
from cdfsl_bench.data.pools import search_pool
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.name_files import names_file
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Blocks, Metric, Part
from cdfsl_bench.records.method import Method, Readout, check_mappable
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.protocol import REPORT_POOLS, Protocol
from cdfsl_bench.records.result import Entry, result_key
from cdfsl_bench.records.seen import NOTHING, Seen, joined
from cdfsl_bench.sweep.planning.budget import Budget, plan_budget
from cdfsl_bench.sweep.planning.checks import EpochCheck, checks_for_studies, checks_on_source
from cdfsl_bench.sweep.planning.columns import ReportPool, report_pools
from cdfsl_bench.sweep.planning.dimensions import Dimension, Dimensions, Point, build_dimensions
from cdfsl_bench.sweep.planning.file import SweepFile
from cdfsl_bench.sweep.planning.rows import METRIC_HEADS, NamedMethod, Rows
from cdfsl_bench.sweep.planning.selection import Study, build_studies
from cdfsl_bench.sweep.startup import collector_paused


@dataclass(frozen=True, eq=False)
class Evaluation:
    entry: Entry
    method: Method
    pool: ImageSet
    protocol: Protocol
    seen: Seen
    # The images of the pass that gives its features: the pool, or a larger one that the sweep also reports on.
    cut_from: ImageSet

    @property
    def pass_key(self) -> str:
        return self.method.pass_key(self.cut_from.key, self.protocol.preprocessing)

    @property
    def key(self) -> str:
        return result_key(self.method, self.protocol)


class Plan:
    def __init__(
        self, file: SweepFile, workdir: Workdir, progress: Callable[[int, int], None] | None = None
    ) -> None:
        self.spec = spec = file.spec
        self.workdir, self.folder = workdir, file.folder
        self.builder = builder = Builder(workdir, file.folder, progress)
        targets = [builder.open(target) for target in spec.targets]
        self._source = source = spec.source and builder.open(spec.source.data)
        self.source_pool = spec.source and builder.source_pool(spec.source.data, spec.source.images_per_class)
        self._standard_source = (
            source.standard if source and spec.source and not spec.source.images_per_class else None
        )

        self._samplings = samplings = spec.protocol.samplings()
        self.columns = report_pools(spec, samplings, targets, source, self.source_pool, workdir)
        self.studies: list[Study] = (
            build_studies(spec.search, samplings, spec.protocol.groups, targets, source)
            if spec.search
            else []
        )
        self.rows = Rows(spec, builder)
        with collector_paused():  # A backbone that is new to the work folder is read here.
            self.dimensions = self._check_search()
            self.budget = self._plan_budget()
            self._leave_out_what_rows_have_seen()
            self.key = self._identify()
            self._embed_names()

    @property
    def faithfulness(self) -> bool:
        return self.spec.search is not None and self.spec.search.objective == "faithfulness"

    @property
    def trials_per_study(self) -> int:
        if self.spec.search is None or self.dimensions is None:
            return 0
        return int(min(self.spec.search.trials, self.dimensions.most_trials(self.spec.search.sampler)))

    @cached_property
    def epoch_checks(self) -> dict[str, EpochCheck]:
        """What each training is scored on after an epoch, by study."""
        if self._source is None or self.source_pool is None:
            return {}
        if self.studies:
            return checks_for_studies(self.studies, self.source_pool)
        return checks_on_source(
            self._source, self.source_pool, self._samplings, self.spec.protocol.groups, self.columns
        )

    def most_trainings(self) -> int:
        """How many checkpoints the search may ask for."""
        return self.budget.settings * len(self.spec.source.seeds) if self.budget and self.spec.source else 0

    def most_epochs(self) -> int:
        """Of any training that the search may ask for."""
        return max(method.training.epochs for method in self.searched_methods() if method.training)

    def trainings_to_start(self) -> list[tuple[Method, ...]]:
        """The checkpoints that every study will ask for: those of its first trials, or of one list of values."""
        if self.budget is None or self.dimensions is None:
            return []
        settings, items = list(self.budget.shared), self.budget.dimensions.items
        if len(items) == 1 and 0 < len(items[0].choices) <= self.budget.settings:
            settings += [{items[0].name: value} for value in items[0].choices]
        return [self.trial_methods(self.dimensions.rest | setting) for setting in settings]

    def settle_precision(self, known: str | None) -> None:
        """`known` is what an earlier start or the cluster's nodes chose. Without it, `auto` looks at this machine."""
        precision = known or self.spec.backbone.precision
        if precision == "auto":
            from cdfsl_bench.encoder.hardware import likely_device, native_precision

            precision = native_precision(likely_device(gpus=self.spec.resources.gpus_per_trial != 0))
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

    def fixed_evaluations(
        self, searches_behind: Callable[..., Seen] = lambda *keys: NOTHING
    ) -> list[Evaluation]:
        """Every cell of the table that does not wait for a search.

        `searches_behind` gives what earlier searches saw that chose a method, by its keys.
        """
        if self.faithfulness:
            return []
        own = []
        for row in self.rows.own_rows():
            with_metrics = [each.method.key for each in self._on_every_column(row)] if row.metric else []
            own.append(replace(row, seen=row.seen | searches_behind(row.methods[0].key, *with_metrics)))
        rows = [*self.rows.baselines(), *self.rows.feature_rows(), *own]
        fixed = [each for row in rows for each in self._on_every_column(row)]
        for study in self.studies:
            widest = self.rows.multi_block("multi-block+mean")
            for metric in ("unlabelled", "learned"):
                fixed += self._built_in_metric(
                    NamedMethod(f"{metric}-metric", (widest,), metric=metric), study
                )
        return fixed

    def tuned_evaluations(self, study: Study, point: Point, trial_id: int) -> list[Evaluation]:
        assert self.spec.search is not None
        row = NamedMethod("tuned", self.trial_methods(point), seen=self.rows.untuned().seen | study.seen)
        source = [column for column in self.columns if column.entry.role == "source"]
        # Several winners meet on the source's classes, and need a name each there.
        name = "tuned" if len(self.studies) == 1 else f"tuned for {study.name}"
        rule = {"selection": self.spec.search.selection, "tuned_on": None}
        return [
            *self._evaluations(row, self.columns_of(study), trial_id=trial_id),
            *self._evaluations(replace(row, name=name), source, trial_id=trial_id, **rule),
            *self._built_in_metric(
                replace(row, name="tuned+metric", metric="learned"), study, trial_id=trial_id
            ),
        ]

    def _on_every_column(self, row: NamedMethod) -> list[Evaluation]:
        """For a row with a metric, on those that leave it images to learn from."""
        if row.metric is None:
            return self._evaluations(row, self.columns)
        halves = [column for column in self.columns if column.entry.pool != "all"]
        return [each for column in halves for each in self._with_metric(row, column)]

    def _built_in_metric(self, row: NamedMethod, study: Study, **fields: Any) -> list[Evaluation]:
        """Only where the study's search pool is cut from the target, and no method of the user's has the name."""
        [column, *_] = self.columns_of(study)
        if column.entry.pool == "all" or self.faithfulness or row.name in self.spec.methods:
            return []
        assert row.metric is not None
        methods = tuple(each.replace(head=METRIC_HEADS[row.metric]) for each in row.methods)
        return self._with_metric(replace(row, methods=methods), column, **fields)

    def _with_metric(self, row: NamedMethod, column: ReportPool, **fields: Any) -> list[Evaluation]:
        """The metric learns from the search pool, or without a search from all that the column leaves."""
        target, search, seed = column.matcher.images, self.spec.search, self.spec.protocol.seed
        [rule] = [rule for rule, pool in REPORT_POOLS.items() if pool == column.entry.pool]
        per_class = search.images_per_class if search else len(target)
        pool, labelled = search_pool(target, rule, seed, per_class), row.metric == "learned"
        metric = Metric(
            pool=pool.key,
            images=len(pool),
            data=column.entry.data,
            selection=rule,
            seed=seed,
            images_per_class=per_class,
            labelled=labelled,
        )
        methods = tuple(each.replace(metric=metric) for each in row.methods)
        seen = row.seen | seen_by("metric", pool, rule=rule, target=pool.fingerprint, labelled=labelled)
        return self._evaluations(replace(row, methods=methods, seen=seen), [column], **fields)

    def columns_of(self, study: Study) -> list[ReportPool]:
        return [column for column in self.columns if column.entry.dataset in study.reported_on]

    def searched_parts(self, point: Point) -> frozenset[Part] | None:
        """Where trials can differ in their feature or head alone: what this one's pass must give to serve them all."""
        assert self.spec.search is not None and self.dimensions is not None
        space, options = self.spec.search.space, self.dimensions.options(point)
        if not any(name.partition(".")[0] in ("features", "head") for name in space.searched()):
            return None
        return frozenset(
            part
            for each in space.features
            for part in self.rows.with_fixed(options | {"features": each})[0].parts
        )

    def searched_methods(self) -> list[Method]:
        """The first trial's methods, and those at each choice or end of a dimension that needs a training."""
        if self.dimensions is None:
            return []
        groups = [self.trial_methods(self.dimensions.rest), *self._along(self.dimensions.of_training().items)]
        return [method for methods in groups for method in methods]

    def _along(self, items: Iterable[Dimension]) -> list[tuple[Method, ...]]:
        """The first trial, with one of these dimensions at a time at each of its choices or ends."""
        assert self.dimensions is not None
        return [
            self.trial_methods(self.dimensions.rest | {each.name: each.nearest(value)})
            for each in items
            for value in each.choices or (each.low, each.high)
        ]

    def _along_options(self, *names: str) -> list[tuple[Method, ...]]:
        return (
            self._along([each for each in self.dimensions.items if each.name in names])
            if self.dimensions
            else []
        )

    def _plan_budget(self) -> Budget | None:
        search, source = self.spec.search, self.spec.source
        if search is None or self.dimensions is None:
            return None
        # A value that this backbone cannot take is refused now, and not in the middle of the search.
        self._along(self.dimensions.items)
        if source is None or not self.trial_methods(self.dimensions.rest)[0].training:
            if search.scheduler or search.trainings:
                raise InputError(
                    "search.scheduler and search.trainings act on source training. Add a `source`."
                )
            return None
        return plan_budget(search, self.dimensions, [study.name for study in self.studies], len(source.seeds))

    def _evaluations(
        self, row: NamedMethod, columns: Iterable[ReportPool], **fields: Any
    ) -> list[Evaluation]:
        fields |= {
            "name": row.name,
            "note": row.note,
            "varied": row.varied,
            "standard_source": self._standard_source,
        }
        seen, evaluations = self._seen_by(row), []
        for column in columns:
            may_lack_names = row.optional or column.entry.role == "source"
            if may_lack_names and row.methods[0].uses_names and unnamed_classes(column.pool):
                continue
            entry = column.entry.replace(**column.matcher.marks(column.pool, seen) | fields)
            widest = next(each.pool for each in self.columns if each.entry.dataset == entry.dataset)
            evaluations += [
                Evaluation(
                    entry,
                    method,
                    column.pool,
                    make_protocol(column.pool, sampling, method.backbone.image_size, names=method.uses_names),
                    seen,
                    # A hook's random draws depend on the other images of its pass.
                    column.pool if method.hook else widest,
                )
                for sampling in column.samplings
                for method in row.methods
            ]
        return evaluations

    def _seen_by(self, row: NamedMethod) -> Seen:
        return self.builder.seen(row.methods[0]) | row.seen

    def _leave_out_what_rows_have_seen(self) -> None:
        seen = joined(map(self._seen_by, [self.rows.untuned(), *self.rows.fixed_rows()]))
        seen |= joined(self.builder.seen(methods[0]) for methods in self._along_options("checkpoint"))
        for index, column in enumerate(self.columns):
            entry = column.entry
            studies = [
                each for each in self.studies if entry.role == "source" or entry.dataset in each.reported_on
            ]
            self.columns[index] = column.without(
                seen | joined(each.seen for each in studies), self.spec.protocol.groups
            )

    def _embed_names(self) -> None:
        """Here, so that a refusal comes before any work, and workers need no text tower."""
        if self.faithfulness:
            return
        rows = [row for row in self.rows.fixed_rows() if row.methods[0].uses_names]
        wanted = [(each.method, each.pool) for row in rows for each in self._on_every_column(row)]
        for method in self._trials_with_names():
            wanted += [(method, pool.images) for study in self.studies for pool in study.pools]
            wanted += [
                (method, each.pool) for each in self._evaluations(NamedMethod("", (method,)), self.columns)
            ]
        for method, pool in wanted:
            names_file(method.backbone, pool, self.workdir)

    def _trials_with_names(self) -> list[Method]:
        """One for each backbone."""
        trials = self._along(self.dimensions.items) if self.dimensions else []
        return list({each.backbone.key: each for each, *_ in trials if each.uses_names}.values())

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
        if self.faithfulness:
            check_mappable(fixed, "objective: faithfulness")
        tops = [self.rows.with_fixed({"features": each})[0].parts for each in search.space.features] or [
            fixed.parts
        ]
        return build_dimensions(
            search, fixed, self.trial_readout({}), max(part.block for parts in tops for part in parts)
        )

    def _identify(self) -> str:
        """By content: moved files, more trials and other resources are the same run."""
        search, size = self.spec.search, self.spec.backbone.image_size
        # The search names these by their paths, which say nothing of their content.
        heads = [self.rows.with_fixed({"head": head}) for head in search.space.head] if search else []
        named = heads + self._along_options("model", "checkpoint", "hook")
        if search and "multi-block" in search.space.features:
            # Nor does this name say which blocks a stored trial read.
            choice = self.rows.with_fixed({"features": "multi-block"})
            named += [choice] if isinstance(choice[0].features, Blocks) else []
        # The other rows follow from the backbone and the search.
        rows = [] if self.faithfulness else [*self.rows.baselines(), *self.rows.own_rows()]
        return key_of(
            [
                (each.entry.name, each.entry.dataset, each.key)
                for row in rows
                for each in self._on_every_column(row)
            ],
            [
                (each.entry.dataset, [make_protocol(each.pool, one, size) for one in each.samplings])
                for each in self.columns
            ],
            [[pool.images.key for pool in study.pools] for study in self.studies],
            [method.key for method in self.searched_methods()],
            (self.spec.backbone.precision, search, self.trial_readout({}), named),
            *(
                (method.backbone.text, prompts_of(pool.images))
                for method in self._trials_with_names()
                for study in self.studies
                for pool in study.pools
            ),
        )


def training_jobs(methods: Iterable[Method]) -> dict[str, Method]:
    """One method for each distinct checkpoint that has to be trained, by the checkpoint's key."""
    return {method.weights_key: method for method in methods if method.training}


def name_training(method: Method) -> str:
    assert method.training is not None
    return f"train p={method.training.abandonment:g} seed={method.training.seed} ({method.weights_key[:6]})"

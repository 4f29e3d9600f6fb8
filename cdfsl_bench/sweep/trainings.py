"""A run's trainings: which are needed, their figures by epoch, and which of them a study has given up."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cdfsl_bench.records.describing import training_settings
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Epoch
from cdfsl_bench.store.tables import TrainingRow
from cdfsl_bench.sweep.planning.budget import Prospect
from cdfsl_bench.sweep.planning.plan import Plan, name_training
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.jobs import TRAINING, Job, Jobs, Reply, pixels_of
from cdfsl_bench.training.history import read_history

if TYPE_CHECKING:
    from cdfsl_bench.sweep.halving import Halving

ENDED = ("complete", "stopped", "diverged")


class Readiness(NamedTuple):
    """Of a trial's checkpoints. Those that are `ruled out` were stopped or diverged, which is a result too."""

    state: Literal["ready", "waiting", "ruled out", "failed"]
    cause: str = ""


class Trainings:
    def __init__(self, plan: Plan, run_log: RunLog, jobs: Jobs) -> None:
        self._plan, self._run_log, self._jobs = plan, run_log, jobs
        self._rows = {row.weights_key: row for row in run_log.trainings()}
        # By the weights' key: the latest job of this start, and the checkpoints that are known to exist.
        self._started: dict[str, Job] = {}
        self._finished: set[str] = set()
        # The table's own rows need these, so no study can stop them.
        self._required = {each.method.weights_key for each in run_log.table}
        for method in {each.method.weights_key: each.method for each in run_log.table}.values():
            if method.training and self._exists(method):
                self._enter(method)
        for row in self._rows.values():
            if row.state in ENDED and plan.source_pool:
                jobs.done_earlier[TRAINING] += row.epochs * math.ceil(
                    len(plan.source_pool) / row.settings["batch_size"]
                )

    def require(self, methods: Iterable[Method]) -> list[Job]:
        """Have these trained to the end. Returns the jobs to wait for."""
        missing = [method for method in methods if method.training and not self._exists(method)]
        self._required |= {method.weights_key for method in missing}
        return [self._start(method) for method in missing]

    def ask(self, study: str, methods: Sequence[Method]) -> Readiness:
        """Start what a trial of this study still lacks. `methods` differ in their seed; the first one is judged."""
        if not methods[0].training:
            return Readiness("ready")
        first = self._enter(methods[0], study)
        if self.prospect(study, methods) is Prospect.RULED_OUT:
            row = next((each for each in self._rows_of(methods) if each.state == "diverged"), first)
            return Readiness(
                "ruled out", f"{row.name} " + (f"diverged: {row.error}" if row.error else "was stopped early")
            )
        missing = [method for method in methods if not self._exists(method)]
        if self._halving and missing[:1] == [methods[0]]:
            missing = missing[:1]  # The other seeds wait for its verdict.
        for method in methods[1:]:
            if self._exists(method):
                self._enter(method)
        for job in [self._start(method) for method in missing]:
            if job.error:
                return Readiness("failed", f"{job.name} failed: {job.error}")
        return Readiness("waiting" if missing else "ready")

    def prospect(self, study: str, methods: Sequence[Method]) -> Prospect:
        if any(row.state == "diverged" or study in row.stopped_for for row in self._rows_of(methods)):
            return Prospect.RULED_OUT
        return Prospect.OPEN if self._halving and not self._exists(methods[0]) else Prospect.SURE

    def last_accuracy(self, study: str, methods: Sequence[Method]) -> float | None:
        figures = [each for row in self._rows_of(methods[:1]) for each in row.figures]
        return figures[-1]["accuracy"].get(study) if figures else None

    def expected(self, searching: bool) -> int:
        """How many trainings this start may run."""
        done = sum(row.state in ENDED for row in self._rows.values())
        return max(len(self._started), self._plan.most_trainings() - done if searching else 0)

    @cached_property
    def _halving(self) -> "Halving | None":
        """With every stored epoch replayed. The verdicts on those are stored too."""
        search = self._plan.spec.search
        if search is None or search.scheduler is None:
            return None
        from cdfsl_bench.sweep.halving import Halving

        halving = Halving(self._plan.most_epochs())
        for row in self._rows.values():
            for study in row.studies:
                halving.keeps(study, row.weights_key, row.epochs, _epochs(row))
        return halving

    def _rows_of(self, methods: Sequence[Method]) -> list[TrainingRow]:
        return [self._rows[key] for method in methods if (key := method.weights_key) in self._rows]

    def _exists(self, method: Method) -> bool:
        key = method.weights_key
        if key not in self._finished and key not in self._started and self._plan.workdir.find_trained(key):
            self._finished.add(key)
        return key in self._finished

    def _enter(self, method: Method, study: str | None = None) -> TrainingRow:
        """Its row, with any epochs that the store has not heard of, and the verdict of a study that is new to it."""
        key, training = method.weights_key, method.training
        assert training is not None
        if key not in self._rows:
            columns = {"name": name_training(method), "seed": training.seed, "epochs": training.epochs}
            columns |= {"settings": training_settings(method), "state": "waiting"}
            self._save(key, **columns, figures=[], studies=[], stopped_for=[])
        if key not in self._started and self._rows[key].state in ("waiting", "running"):
            self._record(key, read_history(self._plan.workdir, key))
            if self._exists(method):
                self._save(key, state="complete")
            elif self._is_given_up(key):
                self._save(key, state="stopped")
        row = self._rows[key]
        if study is not None and study not in row.studies:
            self._save(key, studies=[*row.studies, study], **self._verdicts(row, [study], _epochs(row)))
        return self._rows[key]

    def _start(self, method: Method) -> Job:
        """A job that was stopped starts again for a study that still wants it."""
        key, pool, training = method.weights_key, self._plan.source_pool, method.training
        assert pool is not None and training is not None
        if (job := self._started.get(key)) and not (job.ended and self._rows[key].state == "stopped"):
            return job
        row, checks = self._enter(method), list(self._plan.epoch_checks.values())
        self._save(key, state="waiting", error=None)
        self._started[key] = job = Job(
            TRAINING,
            row.name,
            "train",
            (method, pool, self._plan.builder.seen(method), checks),
            partial(self._end, key),
            [
                (pool, method.backbone.training_preprocessing),
                *pixels_of([method], [each.images for check in checks for each in check.pools]),
            ],
            on_failure=partial(self._fail, key),
            on_start=partial(self._save, key, state="running"),
            on_epoch=partial(self._after_epoch, key),
            settings=row.settings | {"seed": row.seed},
            size=training.count_steps(len(pool)),
            done=training.count_steps(len(pool)) * len(row.figures) // training.epochs,
        )
        self._jobs.add(job)
        return job

    def _after_epoch(self, key: str, reply: Reply) -> bool:
        self._record(key, reply.value, node=reply.node)
        return not self._is_given_up(key)

    def _end(self, key: str, reply: Reply) -> None:
        """The worker knows: a network disk may remember for a minute that the checkpoint was missing."""
        if reply.is_last:
            self._finished.add(key)
        self._record(
            key, reply.value, node=reply.node, state="complete" if key in self._finished else "stopped"
        )

    def _fail(self, key: str, reply: Reply) -> None:
        """A search may well try a rate that ruins the model."""
        diverged = reply.diverged and key not in self._required
        row = self._save(key, state="diverged" if diverged else "failed", error=reply.error)
        if not diverged:
            self._run_log.fail(row.name, str(reply.error))

    def _record(self, key: str, history: Sequence[Epoch], **columns: Any) -> None:
        """Store the new epochs together with the verdicts on them."""
        row, checks = self._rows[key], self._plan.epoch_checks
        known = {each["epoch"] for each in row.figures}
        new = [
            each.replace(
                accuracy={
                    name: each.accuracy[check.key]
                    for name, check in checks.items()
                    if check.key in each.accuracy
                }
            )
            for each in history
            if each.epoch not in known
        ]
        if new:
            columns |= {"figures": [*row.figures, *(each.model_dump() for each in new)]}
            columns |= self._verdicts(row, row.studies, new)
        if columns:
            self._save(key, **columns)

    def _verdicts(self, row: TrainingRow, studies: Sequence[str], epochs: Sequence[Epoch]) -> dict[str, Any]:
        stopped = list(row.stopped_for)
        for study in studies:
            if study in stopped or not self._halving:
                continue
            kept = self._halving.keeps(study, row.weights_key, row.epochs, epochs)
            if not kept and row.weights_key not in self._required:
                stopped.append(study)
        return {"stopped_for": stopped}

    def _is_given_up(self, key: str) -> bool:
        row = self._rows[key]
        return key not in self._required and bool(row.studies) and set(row.studies) <= set(row.stopped_for)

    def _save(self, key: str, **columns: Any) -> TrainingRow:
        self._rows[key] = self._run_log.save_training(key, **columns)
        return self._rows[key]


def _epochs(row: TrainingRow) -> list[Epoch]:
    return [Epoch.model_validate(each) for each in row.figures]

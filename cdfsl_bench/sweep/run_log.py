"""One run's rows in the store. It reads through `Database.write` too, which waits for a server that is restarting."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.progress import Bars
from cdfsl_bench.records.errors import describe_failure
from cdfsl_bench.records.result import Artifact, Result
from cdfsl_bench.records.seen import Seen, joined
from cdfsl_bench.records.text import file_stems
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.lock import driver_lock
from cdfsl_bench.store.seen import save_seen, searches_behind
from cdfsl_bench.store.tables import ArtifactRow, SweepRow, TrainingRow, TrialRow
from cdfsl_bench.sweep.events import Events
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan

HEARTBEAT_SECONDS = 3


class RunLog:
    def __init__(
        self, plan: Plan, database: Database, run: SweepRow, bars: Bars, hold_lock: Callable[[], None]
    ) -> None:
        self.run, self.say = run, bars.say
        # The cells of the run's table, as far as they are known.
        self.table: list[Evaluation] = []
        # The causes of work that failed while the rest went on, by its name.
        self.failures: dict[str, str] = {}
        self._write, self._bars, self._hold_lock = database.write, bars, hold_lock
        self._phases: dict[str, tuple[int, int]] = {}
        self._beat = time.monotonic()
        self._awaited: str | None = None
        # What its folders under `tune/` and `tensorboard/` are called.
        self.folder_name = f"{file_stems([run.name])[0]}@{run.run}"
        studies = [study.name for study in plan.studies]
        self._events = Events(plan.workdir.root / "tensorboard" / self.folder_name, studies)
        self._events.catch_up(self.trainings(), self.trials())

    def fail(self, name: str, cause: str) -> None:
        self.failures[name] = cause
        self.say(f"{name} failed: {cause}")

    def update(self, **columns: Any) -> None:
        phases = {"phases": self._phases} if self._phases else {}
        self._write(lambda session: sweeps.update_run(session, self.run.id, **phases, **columns))

    def wait_for(self, what: str | None) -> None:
        """A running sweep's `error` says what it waits for."""
        if what != self._awaited:
            self._awaited = what
            self.update(error=what and f"Waiting for {what}")
            self.say(f"waiting for {what}" if what else "a worker has come")

    def show(self, phase: str, done: int, total: int, detail: str = "") -> None:
        self._phases[phase] = done, total
        self._bars.show(phase, done, total, detail)

    def heartbeat(self) -> None:
        if time.monotonic() - self._beat > HEARTBEAT_SECONDS:
            self.update()
            self._hold_lock()
            self._beat = time.monotonic()

    def trials(self) -> list[TrialRow]:
        return self._write(lambda session: sweeps.list_trials(session, self.run.id))

    def save_trial(self, study: str, number: int, **columns: Any) -> TrialRow:
        row = self._write(lambda session: sweeps.save_trial(session, self.run.id, study, number, **columns))
        self._events.add_trial(row)
        return row

    def trainings(self) -> list[TrainingRow]:
        return self._write(lambda session: sweeps.list_trainings(session, self.run.id))

    def save_training(self, weights_key: str, **columns: Any) -> TrainingRow:
        row = self._write(lambda session: sweeps.save_training(session, self.run.id, weights_key, **columns))
        self._events.add_training(row)
        return row

    def missing(self, wanted: Sequence[Evaluation]) -> list[Evaluation]:
        stored = self._write(lambda session: results.stored_keys(session, (each.key for each in wanted)))
        return [each for each in wanted if each.key not in stored]

    def searches_behind(self, *method_keys: str) -> Seen:
        return self._write(lambda session: searches_behind(session, *method_keys))

    def save_results(self, new: Sequence[Result]) -> None:
        """With their names in the same transaction, so that no look at a report pool goes uncounted."""

        def change(session: Session) -> None:
            for result in new:
                results.save_result(session, result)
            save_seen(session, joined(each.seen for each in self.table))
            links = [(each.entry, each.key) for each in self.table]
            stored = results.stored_keys(session, (key for _, key in links))
            results.link_results(
                session, self.run.id, [link for link in links if link[1] in stored], replace=True
            )

        self._write(change)

    def artifact_jobs_done(self) -> set[str]:
        contents = select(ArtifactRow.content).filter_by(sweep_id=self.run.id)
        return self._write(lambda session: {each.get("job", "") for each in session.scalars(contents)})

    def save_artifacts(self, artifacts: Sequence[Artifact]) -> None:
        self._write(lambda session: results.save_artifacts(session, self.run.id, artifacts))


@contextmanager
def open_run_log(plan: Plan, database: Database, bars: Bars) -> Iterator[RunLog]:
    """Holds the run's lock, and records how the block ends."""
    name = plan.spec.name
    columns = {
        "spec": plan.spec.model_dump(mode="json", exclude_unset=True),
        "status": "running",
        "error": None,
    }
    with driver_lock(database, name, plan.key) as hold_lock:
        run = database.write(lambda session: sweeps.open_run(session, name, plan.key, **columns))
        run_log = RunLog(plan, database, run, bars, hold_lock)
        try:
            yield run_log
        except BaseException as error:
            cause = describe_failure(error) if isinstance(error, Exception) else None
            with suppress(Exception):  # The failure may be the database's own.
                run_log.update(status="failed" if cause else "interrupted", error=cause, ray_dashboard=None)
            raise
        causes = "\n".join(f"{name}: {cause}" for name, cause in run_log.failures.items())
        run_log.update(status="failed" if causes else "finished", error=causes or None, ray_dashboard=None)

"""Carrying a plan out. The store says what is left, and Ray starts only if something is."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from cdfsl_bench.data import load_pixels
from cdfsl_bench.progress import Bars
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.result import Artifact, Result
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.lock import driver_lock
from cdfsl_bench.store.tables import ArtifactRow, TrialRow
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan, training_jobs
from cdfsl_bench.sweep.planning.selection import Study
from cdfsl_bench.sweep.running import worker
from cdfsl_bench.sweep.running.cluster import cluster_address, connect, token_file
from cdfsl_bench.sweep.running.jobs import Job, Jobs, describe_failure
from cdfsl_bench.sweep.running.nodes import check_nodes, place
from cdfsl_bench.sweep.running.reporting import artifact_jobs, cell_jobs
from cdfsl_bench.sweep.searching.scorer import parts_of
from cdfsl_bench.sweep.searching.search import Search, ranked, study_is_done, work_for
from cdfsl_bench.training.job import training_preprocessing
from cdfsl_bench.weights.library import find_trained

HEARTBEAT_SECONDS = 5


def run_plan(plan: Plan, database: Database, address: str | None, bars: Bars) -> tuple[int, dict[str, str]]:
    """Returns the run's id, and the causes of any jobs that failed while the rest went on."""
    spec = plan.spec
    with driver_lock(database, spec.name, plan.key) as hold_lock, ExitStack() as stack:
        columns = {
            "spec": spec.model_dump(mode="json", exclude_unset=True),
            "status": "running",
            "error": None,
        }
        run = database.write(lambda session: sweeps.open_run(session, spec.name, plan.key, **columns))
        driver = _Driver(plan, database, run.id, cluster_address(address), bars, stack, hold_lock)
        try:
            failures = driver.run(run.precision)
        except BaseException as error:
            failed = isinstance(error, Exception)
            with suppress(Exception):  # The failure may be the database's own.
                driver.update(
                    status="failed" if failed else "interrupted",
                    error=describe_failure(error) if failed else None,
                )
            raise
        causes = "\n".join(f"{name}: {cause}" for name, cause in failures.items())
        driver.update(status="failed" if failures else "finished", error=causes or None)
    return run.id, failures


class _Driver:
    """It reads through `Database.write` too, which waits for a server that is restarting."""

    def __init__(
        self,
        plan: Plan,
        database: Database,
        sweep_id: int,
        address: str | None,
        bars: Bars,
        stack: ExitStack,
        hold_lock: Callable[[], None],
    ) -> None:
        self.plan, self.database, self.sweep_id, self.address, self.bars = (
            plan,
            database,
            sweep_id,
            address,
            bars,
        )
        self._stack, self._hold_lock = stack, hold_lock
        self._beat = time.monotonic()
        self._joined = False
        self._cells: list[Evaluation] = []

    def run(self, precision: str | None) -> dict[str, str]:
        plan = self.plan
        if not precision and plan.spec.backbone.precision == "auto" and self.address:
            precision = self._join_cluster()
        plan.settle_precision(precision)
        trials = self._trials()
        total = sum(max(len(rows), plan.trials_per_study) for rows in trials.values())
        self.update(precision=plan.rows.precision, trials=total)

        self._cells = plan.fixed_cells()
        if not all(study_is_done(rows, plan.trials_per_study) for rows in trials.values()):
            from cdfsl_bench.sweep.running.tuning import run_search

            stored = [row for rows in trials.values() for row in rows]
            search = Search(plan, self.database, self.sweep_id, stored, self.jobs, self.bars)
            run_search(search)
            trials = search.trials
        winners = [(study, self._choose_winner(study, trials[study.name])) for study in plan.studies]
        if not plan.faithfulness:
            self._cells += [
                cell for study, row in winners for cell in plan.tuned_cells(study, row.params, row.id)
            ]

        work = list(cell_jobs(self._missing(self._cells), plan.workdir.checkpoints, self._save_results))
        contents = select(ArtifactRow.content).filter_by(sweep_id=self.sweep_id)
        made = self.database.write(lambda session: {each.get("job") for each in session.scalars(contents)})
        for study, winner in winners:
            work += [
                job
                for job in artifact_jobs(plan, study, winner, self._save_artifacts)
                if job.name not in made
            ]
        self._do(work)
        self._save_results([])
        return self.jobs.failures if "jobs" in vars(self) else {}

    def update(self, **columns: Any) -> None:
        self.database.write(lambda session: sweeps.update_run(session, self.sweep_id, **columns))

    def _join_cluster(self) -> str | None:
        """Returns the precision that every node of someone else's cluster has natively."""
        plan, root, self._joined = self.plan, self.plan.workdir.root, True
        url = self._stack.enter_context(connect(f"cdfsl-bench sweep {plan.spec.name}", root, self.address))
        self._stack.callback(self._forget_dashboard)
        self.update(ray_dashboard=url)
        if url:
            self.bars.say(
                f"Ray dashboard: {url}" + ("" if self.address else f" (token in {token_file(root)})")
            )
        if self.address is None:
            return None
        sets = [*plan.spec.targets, *([plan.spec.source.data] if plan.spec.source else [])]
        return check_nodes(
            root, [each.data for each in sets if Path(each.data).is_absolute()], plan.spec.resources
        )

    @cached_property
    def jobs(self) -> Jobs:
        """Decodes the images, starts Ray and sends out the training jobs."""
        plan, workdir, size = self.plan, self.plan.workdir, self.plan.spec.backbone.image_size
        methods = plan.searched_methods() + [cell.method for cell in self._missing(self._cells)]
        untrained = [
            method for method in training_jobs(methods).values() if not find_trained(method, workdir)
        ]
        searched = [
            part for study in plan.studies for pool in study.pools + study.fresh for part in parts_of(pool)
        ]
        decoded = [
            (pool, Preprocessing(size=size)) for pool in searched + [column.pool for column in plan.columns]
        ]
        if untrained and plan.source_pool is not None:
            decoded.append((plan.source_pool, training_preprocessing(size)))
        for done, (pool, preprocessing) in enumerate(decoded, start=1):
            load_pixels(pool, preprocessing, workdir.cache)
            self.bars.show("decoding", done, len(decoded))
            self._heartbeat()

        if not self._joined:
            self._join_cluster()
        placement = place(plan.spec.resources, len(untrained))
        setting = worker.Setting(plan.spec.name, workdir, placement.trial.cpus, plan.spec.resources.memory_gb)
        jobs = Jobs(setting, placement, self.bars, self._heartbeat)
        if plan.source_pool is not None:
            jobs.train(untrained, plan.source_pool)
        return jobs

    def _choose_winner(self, study: Study, trials: Sequence[TrialRow]) -> TrialRow:
        best = ranked(trials)
        if not best:
            raise WorkError(f"every trial of {study.name} failed. The first: {trials[0].error}")
        if not study.fresh or self.plan.spec.search is None:
            return best[0]

        def save(row: TrialRow, score: float) -> None:
            self.database.write(
                lambda session: sweeps.save_trial(
                    session, self.sweep_id, row.study, row.number, final_score=score
                )
            )
            row.final_score = score

        finalists = best[: self.plan.spec.search.finalists]
        works = {row: work_for(self.plan, row) for row in finalists if row.final_score is None}
        self._do(
            [
                Job(
                    "finalists",
                    f"finalist {row.number} of {study.name}",
                    worker.score_finalist,
                    (work, study.fresh),
                    partial(save, row),
                    work.methods,
                )
                for row, work in works.items()
            ]
        )
        return max(finalists, key=lambda row: -1e9 if row.final_score is None else row.final_score)

    def _do(self, work: Sequence[Job]) -> None:
        for job in work:
            self.jobs.add(job)
        if work:
            self.jobs.finish()

    def _trials(self) -> dict[str, list[TrialRow]]:
        rows = self.database.write(lambda session: sweeps.list_trials(session, self.sweep_id))
        return {study.name: [row for row in rows if row.study == study.name] for study in self.plan.studies}

    def _missing(self, cells: Sequence[Evaluation]) -> list[Evaluation]:
        stored = self.database.write(
            lambda session: results.stored_keys(session, (cell.key for cell in cells))
        )
        return [cell for cell in cells if cell.key not in stored]

    def _save_results(self, new: Sequence[Result]) -> None:
        """With their names in the same transaction, so that no look at a report pool goes uncounted."""

        def change(session: Any) -> None:
            for result in new:
                results.save_result(session, result)
            links = [(cell.entry, cell.key) for cell in self._cells]
            stored = results.stored_keys(session, (key for _, key in links))
            results.link_results(
                session, self.sweep_id, [link for link in links if link[1] in stored], replace=True
            )

        self.database.write(change)

    def _save_artifacts(self, artifacts: Sequence[Artifact]) -> None:
        self.database.write(lambda session: results.save_artifacts(session, self.sweep_id, artifacts))

    def _heartbeat(self) -> None:
        if time.monotonic() - self._beat > HEARTBEAT_SECONDS:
            self.update()
            self._hold_lock()
            self._beat = time.monotonic()

    def _forget_dashboard(self) -> None:
        if self.address is None:
            with suppress(WorkError, InputError):
                self.update(ray_dashboard=None)

"""The search: which trial runs next, and what became of each. Every change is committed first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cdfsl_bench.data import ImageSet
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.budget import Prospect, shortfalls
from cdfsl_bench.sweep.planning.dimensions import GRID, Point
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.planning.selection import SearchPool, Study
from cdfsl_bench.sweep.planning.trial import TrialWork
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.jobs import Job, Jobs, Reply, Room, pixels_of
from cdfsl_bench.sweep.searching.gradient import propose_around_fit, tried_since_fit
from cdfsl_bench.sweep.searching.tried import Tried
from cdfsl_bench.sweep.trainings import Trainings

if TYPE_CHECKING:
    from cdfsl_bench.sweep.searching.proposer import Proposer


class Search:
    def __init__(self, plan: Plan, run_log: RunLog, jobs: Jobs, trainings: Trainings) -> None:
        self._plan, self._run_log, self._jobs, self._trainings = plan, run_log, jobs, trainings
        stored = run_log.trials()
        self._studies = {study.name: study for study in plan.studies}
        self.trials = {name: [row for row in stored if row.study == name] for name in self._studies}
        # Proposed and stored, but not sent out: they wait here for their checkpoints, and hold nothing.
        self._waiting: list[TrialWork] = []
        self._running = 0
        self._proposers: dict[str, Proposer] = {}
        # The studies that have no winner yet, in order, and the first one's finalists once they are sent out.
        self._undecided = list(plan.studies)
        self._finals: list[Job] | None = None
        self._gradient = plan.spec.search is not None and plan.spec.search.sampler == "gradient"
        # A cause may have passed, so a failed trial runs again under its number.
        for row in stored:
            if row.state == "failed":
                self.trials[row.study][row.number] = run_log.save_trial(
                    row.study, row.number, state="running"
                )
        # By study, the trials that it will have had in the end: fewer than asked, once nothing is left to try.
        self._wanted = {name: max(len(rows), plan.trials_per_study) for name, rows in self.trials.items()}
        for name, rows in self.trials.items():
            if 0 < len(rows) < self._wanted[name] and self._is_spent(name):
                self._wanted[name] = len(rows)

    @property
    def total(self) -> int:
        return sum(self._wanted.values())

    @property
    def done(self) -> bool:
        return sum(row.state != "running" for rows in self.trials.values() for row in rows) == self.total

    def add_trial(self, room: Room) -> None:
        """Queue one trial, or the training that one needs, unless all that can run is running."""
        spec, queued = self._plan.spec, len(self._jobs.waiting)
        # A sampler that learns from results asks a cluster to grow by one worker at a time.
        is_blind = spec.search is not None and spec.search.sampler in ("grid", "random")
        at_once = spec.resources.max_concurrent_trials or room.trials + (
            room.spare if is_blind else min(room.spare, 1)
        )
        while self._running < at_once:
            for work in list(self._waiting):
                readiness = self._trainings.ask(work.study, work.methods)
                if readiness.state == "waiting":
                    continue
                self._waiting.remove(work)
                if readiness.state == "ready":
                    self._send(work)
                    return
                if readiness.state == "failed":
                    self._end_failed(work, readiness.cause)
                else:
                    self._end(work, state="pruned", error=readiness.cause)
            # Proposals made far ahead of their results would be blind ones.
            if len(self._jobs.waiting) > queued or len(self._waiting) > at_once or not self._propose():
                return

    def new_winners(self) -> Iterator[tuple[Study, TrialRow]]:
        """For each study that has just ended: its best trial, or its best finalist on fresh images."""
        while self._undecided and self._has_ended(self._undecided[0].name):
            study = self._undecided[0]
            rows = self.trials[study.name]
            best = ranked(rows)
            assert self._plan.spec.search is not None
            finalists = best[: self._plan.spec.search.finalists] if study.fresh else []
            if self._finals is None:
                self._finals = [
                    self._send_finalist(row, study) for row in finalists if row.final_score is None
                ]
            if not all(job.ended for job in self._finals):
                return
            self._undecided, self._finals = self._undecided[1:], None
            if not best:
                self._run_log.failures[f"every trial of {study.name}"] = str(rows[0].error)
                continue
            if len(rows) < self._plan.spec.search.trials:
                self._run_log.say(f"note: {self._why_it_ended(study.name)}")
            if failed := [row.number for row in rows if row.state == "failed"]:
                note = f"note: {len(failed)} trial(s) of {study.name} failed"
                if failed[0] == 0:
                    note += ", the starting point among them, so the winner may be worse than it"
                self._run_log.say(f"{note}. Running this again repeats them.")
            met = [row for row in finalists if row.final_score is not None]
            yield study, max(met, key=lambda row: row.final_score or 0, default=best[0])

    def start(self) -> None:
        """Replay the stored trials to the samplers."""
        for name in self.trials:
            self._show(name)
        if self.done:
            return
        from cdfsl_bench.sweep.searching.proposer import Proposer

        dimensions, search = self._plan.dimensions, self._plan.spec.search
        assert dimensions is not None and search is not None
        for note in shortfalls(search, dimensions, self._plan.budget):
            self._run_log.say(f"note: {note}")
        seed, trials = self._plan.spec.protocol.seed, self._plan.trials_per_study
        for name, rows in self.trials.items():
            if not self._gradient:
                earlier, fit = [row.params for row in rows], partial(self._within_budget, name)
                self._proposers[name] = Proposer(
                    dimensions, search.sampler, seed, earlier, fit, trials, self._most_settings(name)
                )
            for row in rows:
                if row.state == "running":
                    self._waiting.append(self._work(row, dimensions.blocks_to_keep(None)))
                else:
                    self._tell(row)
            if not self._has_ended(name):
                for methods in self._plan.trainings_to_start():
                    self._trainings.ask(name, methods)
                self._jobs.decode(
                    pixels_of(self._plan.trial_methods(dimensions.rest), _parts(self._studies[name].pools))
                )

    def _has_ended(self, study: str) -> bool:
        rows = self.trials[study]
        return len(rows) == self._wanted[study] and all(row.state != "running" for row in rows)

    def _is_spent(self, study: str) -> bool:
        """Whether it has tried every point that it can. It needs no sampler, so a finished run loads none."""
        dimensions, rows = self._plan.dimensions, self.trials[study]
        assert dimensions is not None
        if self._gradient:
            tried = tried_since_fit(dimensions, rows)
        else:
            tried = Tried(dimensions, (row.params for row in rows), partial(self._within_budget, study))
        return tried is not None and next(tried.left(), None) is None

    def _why_it_ended(self, study: str) -> str:
        search, dimensions, rows = self._plan.spec.search, self._plan.dimensions, self.trials[study]
        assert search is not None and dimensions is not None
        ended = f"the search of {study} ended after {len(rows)} of {search.trials} trials"
        if self._gradient:
            return f"{ended}: tau is fitted, and every setting beside it has been tried."
        trained = len(Tried(dimensions, (row.params for row in rows)).settings)
        if self._most_settings(study) <= trained < dimensions.of_training().size:
            return (
                f"{ended}: every setting that its {trained} training(s) allow has been tried. "
                "Raise search.trainings to go on."
            )
        stopped = " whose training was not ruled out" if any(row.state == "pruned" for row in rows) else ""
        ranges = f", with each range at up to {GRID} values" if math.isinf(dimensions.size) else ""
        return f"{ended}: every setting{stopped} has been tried{ranges}."

    def _most_settings(self, study: str) -> float:
        return self._plan.budget.settings_for(study) if self._plan.budget else math.inf

    def _within_budget(self, study: str, point: Point) -> Point:
        def prospect(candidate: Point) -> Prospect:
            return self._trainings.prospect(study, self._plan.trial_methods(candidate))

        if self._plan.budget is None:
            return point
        return self._plan.budget.fit(study, point, [row.params for row in self.trials[study]], prospect)

    def _send(self, work: TrialWork) -> None:
        margin = self._plan.spec.search.prune_margin if self._plan.spec.search else None
        best = ranked(self.trials[work.study]) if margin is not None and not work.to_fit else []
        if margin is not None and best and best[0].early_score is not None:
            work = replace(work, prune_below=best[0].early_score - margin)
        self._running += 1
        pools, record = self._studies[work.study].pools, partial(self._record, work)
        settings = self.trials[work.study][work.number].params | {"study": work.study}
        pixels = pixels_of(work.methods, _parts(pools))
        self._jobs.add(
            Job("", work.name, "trial", (work, pools), record, pixels, on_failure=record, settings=settings)
        )

    def _send_finalist(self, row: TrialRow, study: Study) -> Job:
        work = self._work(row)
        job = Job(
            "finalists",
            f"{work.name}, as a finalist",
            "trial",
            (work, study.fresh),
            partial(self._record_final, row),
            pixels_of(work.methods, _parts(study.fresh)),
            self._trainings.require(work.methods),
            settings=row.params | {"study": row.study},
        )
        self._jobs.add(job)
        return job

    def _propose(self) -> bool:
        plan = self._plan
        for name, rows in self.trials.items():
            if len(rows) == self._wanted[name] or plan.dimensions is None:
                continue
            if self._gradient:
                proposal = propose_around_fit(
                    plan.dimensions,
                    rows,
                    plan.trials_per_study,
                    plan.spec.protocol.seed,
                    partial(self._within_budget, name),
                    self._most_settings(name),
                )
            else:
                proposal = self._proposers[name].propose()
            if proposal:
                first = plan.trial_methods(proposal.point)[0]
                columns: dict[str, Any] = {"params": proposal.point, "state": "running"}
                if first.training:
                    columns["training"] = first.weights_key
                if proposal.fits:
                    columns["curve"] = []
                rows.append(self._run_log.save_trial(name, len(rows), **columns))
                self._waiting.append(self._work(rows[-1], proposal.keep))
                return True
            if self._is_spent(name):
                self._wanted[name] = len(rows)
                self._run_log.update(trials=self.total)
                self._show(name)
        return False

    def _work(self, row: TrialRow, keep: tuple[int, ...] = ()) -> TrialWork:
        plan, shared = self._plan, self._plan.searched_parts(row.params)
        assert plan.dimensions is not None
        return TrialWork(
            row.study,
            row.number,
            plan.trial_methods(row.params),
            plan.trial_readout(row.params) if plan.faithfulness else None,
            keep,
            # A gradient search makes few passes, and the metrics need the same ones.
            shared_parts=(shared or frozenset()) if self._gradient else shared,
            to_fit=tuple(each for each in plan.dimensions.items if each.blocks and row.fits_by_gradient),
        )

    def _record(self, work: TrialWork, reply: Reply) -> None:
        self._running -= 1
        if reply.error is not None:
            self._end_failed(work, reply.error)
            return
        state = "pruned" if reply.value["score"] is None else "complete"
        params = self.trials[work.study][work.number].params | reply.value.pop("fitted", {})
        self._end(
            work,
            params=params,
            state=state,
            error=None,
            node=reply.node,
            seconds=reply.seconds,
            **reply.value,
        )

    def _end_failed(self, work: TrialWork, cause: str) -> None:
        self._end(work, state="failed", error=cause)
        self._run_log.say(f"{work.name} failed: {cause}")

    def _record_final(self, row: TrialRow, reply: Reply) -> None:
        row.final_score = reply.value["score"]
        self._run_log.save_trial(row.study, row.number, final_score=row.final_score)

    def _end(self, work: TrialWork, **columns: Any) -> None:
        self.trials[work.study][work.number] = row = self._run_log.save_trial(
            work.study, work.number, **columns
        )
        self._tell(row)
        self._show(work.study)

    def _tell(self, row: TrialRow) -> None:
        if self._gradient:
            return
        score = row.score
        if row.state == "pruned" and row.early_score is not None:
            # The sampler should still learn how bad the point was: shift its early score as the others' shifted.
            shifts = [
                each.score - each.early_score
                for each in self.trials[row.study]
                if each.score is not None and each.early_score is not None
            ]
            score = row.early_score + fmean(shifts or [0])
        elif row.state == "pruned":
            # Its training was ruled out. It counts as no better than the worst that was scored.
            scores = [each.score for each in self.trials[row.study] if each.score is not None]
            accuracy = self._trainings.last_accuracy(row.study, self._plan.trial_methods(row.params))
            score = min(scores or [accuracy or 0.0])
        self._proposers[row.study].tell(row.number, score)

    def _show(self, study: str) -> None:
        rows = self.trials[study]
        done, total = sum(row.state != "running" for row in rows), self._wanted[study]
        best = max((row.score for row in rows if row.score is not None), default=None)
        self._run_log.show(f"search {study}", done, total, "" if best is None else f"best {best:.2f}")


def ranked(rows: Sequence[TrialRow]) -> list[TrialRow]:
    """The complete trials, best first. The earlier one wins a tie, so the baseline does."""
    return sorted(
        (row for row in rows if row.score is not None), key=lambda row: (-(row.score or 0), row.number)
    )


def _parts(pools: Sequence[SearchPool]) -> list[ImageSet]:
    return [part for pool in pools for part in pool.parts]

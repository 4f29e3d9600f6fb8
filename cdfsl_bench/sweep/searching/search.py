"""The search's books: which trial runs next, and what became of each. Every change is committed first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from cdfsl_bench.progress import Bars
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import save_trial
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.running.jobs import RETRIES, Jobs
from cdfsl_bench.sweep.searching.proposer import Proposer
from cdfsl_bench.sweep.searching.scorer import TrialWork


@dataclass(frozen=True)
class Outcome:
    """A pruned trial has neither a score nor an error."""

    score: float | None = None
    early_score: float | None = None
    error: str | None = None
    node: str | None = None
    seconds: float | None = None


class Search:
    def __init__(
        self,
        plan: Plan,
        database: Database,
        sweep_id: int,
        stored: Sequence[TrialRow],
        jobs: Jobs,
        bars: Bars,
    ) -> None:
        assert plan.spec.search is not None and plan.dimensions is not None
        self.plan, self.options, self.jobs = plan, plan.spec.search, jobs
        self._database, self._sweep_id, self._bars = database, sweep_id, bars
        self.trials = {
            study.name: [row for row in stored if row.study == study.name] for study in plan.studies
        }
        self._proposers = {
            name: Proposer(
                plan.dimensions, self.options.sampler, plan.spec.protocol.seed, [row.params for row in rows]
            )
            for name, rows in self.trials.items()
        }
        # Proposed and stored, but not sent out: they wait here for their checkpoints, and hold nothing.
        self._waiting: list[TrialWork] = []
        self._losses: dict[tuple[str, int], int] = {}
        for row in stored:
            if row.state == "running":
                self._waiting.append(work_for(plan, row, plan.dimensions.blocks_to_keep(None)))
            else:
                self._tell(row)
        self._show()

    @property
    def done(self) -> bool:
        return all(study_is_done(rows, self.plan.trials_per_study) for rows in self.trials.values())

    def take(self) -> TrialWork | None:
        """A trial that can start now."""
        work = self.peek()
        if work is None:
            return None
        self._waiting.remove(work)
        margin = self.options.prune_margin
        if (
            margin is not None
            and (best := best_trial(self.trials[work.study]))
            and best.early_score is not None
        ):
            return replace(work, prune_below=best.early_score - margin)
        return work

    def peek(self) -> TrialWork | None:
        while True:
            for work in list(self._waiting):
                try:
                    if self.jobs.ready(work.methods):
                        return work
                except WorkError as error:
                    self._waiting.remove(work)
                    self.record(work, Outcome(error=str(error)))
            # Proposals made far ahead of their results would be blind ones.
            if len(self._waiting) > self.jobs.placement.concurrent_trials or not self._propose():
                return None

    def record(self, work: TrialWork, outcome: Outcome) -> None:
        state = "failed" if outcome.error else "pruned" if outcome.score is None else "complete"
        row = self._save(work.study, work.number, state=state, **vars(outcome))
        self.trials[work.study][work.number] = row
        self._tell(row)
        if outcome.error:
            self._bars.say(f"trial {work.number} of {work.study} failed: {outcome.error}")
        self._show()

    def record_loss(self, work: TrialWork) -> None:
        """Its worker or node died, which is seldom the trial's fault, so it runs again under its number."""
        key = work.study, work.number
        self._losses[key] = self._losses.get(key, 0) + 1
        if self._losses[key] <= RETRIES:
            self._bars.say(f"the worker of {work.name} died, so the trial runs again")
            self._waiting.insert(0, work)
        else:
            self.record(work, Outcome(error=f"its worker died {RETRIES + 1} times. It may be out of memory."))

    def _propose(self) -> bool:
        for name, rows in self.trials.items():
            if len(rows) < self.plan.trials_per_study:
                point, keep = self._proposers[name].propose()
                rows.append(self._save(name, len(rows), params=point, state="running"))
                self._waiting.append(work_for(self.plan, rows[-1], keep))
                return True
        return False

    def _save(self, study: str, number: int, **columns: Any) -> TrialRow:
        return self._database.write(
            lambda session: save_trial(session, self._sweep_id, study, number, **columns)
        )

    def _tell(self, row: TrialRow) -> None:
        score = row.score
        if row.state == "pruned" and row.early_score is not None:
            # The sampler should still learn how bad the point was: shift its early score as the others' shifted.
            shifts = [
                each.score - each.early_score
                for each in self.trials[row.study]
                if each.score is not None and each.early_score is not None
            ]
            score = row.early_score + fmean(shifts or [0])
        self._proposers[row.study].tell(row.number, score)

    def _show(self) -> None:
        for name, rows in self.trials.items():
            best = best_trial(rows)
            done = sum(row.state != "running" for row in rows)
            self._bars.show(
                f"search {name}",
                done,
                max(len(rows), self.plan.trials_per_study),
                f"best {best.score:.2f}" if best else "",
            )


def work_for(plan: Plan, row: TrialRow, keep: tuple[int, ...] = ()) -> TrialWork:
    rollout = plan.trial_readout(row.params) if plan.faithfulness else None
    return TrialWork(row.study, row.number, plan.trial_methods(row.params), rollout, keep)


def study_is_done(rows: Sequence[TrialRow], trials: int) -> bool:
    return len(rows) >= trials and all(row.state != "running" for row in rows)


def ranked(rows: Sequence[TrialRow]) -> list[TrialRow]:
    """The complete trials, best first. The earlier one wins a tie, so the baseline does."""
    return sorted(
        (row for row in rows if row.score is not None), key=lambda row: (-(row.score or 0), row.number)
    )


def best_trial(rows: Sequence[TrialRow]) -> TrialRow | None:
    return next(iter(ranked(rows)), None)

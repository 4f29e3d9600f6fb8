"""The search: which trial runs next, and what became of each. Every change is committed first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.books import Books
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.planning.selection import SearchPool, Study
from cdfsl_bench.sweep.running.jobs import Job, Jobs
from cdfsl_bench.sweep.searching.trial import TrialWork

if TYPE_CHECKING:
    from cdfsl_bench.sweep.running.worker import Reply
    from cdfsl_bench.sweep.searching.proposer import Proposer


class Search:
    def __init__(self, plan: Plan, books: Books) -> None:
        self._plan, self._books, stored = plan, books, books.trials()
        self._studies = {study.name: study for study in plan.studies}
        self.trials = {name: [row for row in stored if row.study == name] for name in self._studies}
        # Proposed and stored, but not sent out: they wait here for their checkpoints, and hold nothing.
        self._waiting: list[TrialWork] = []
        self._running = 0
        self._proposers: dict[str, Proposer] = {}
        self._gradient = plan.spec.search is not None and plan.spec.search.sampler == "gradient"
        # A cause may have passed, so a failed trial runs again under its number.
        for row in stored:
            if row.state == "failed":
                self.trials[row.study][row.number] = books.save_trial(row.study, row.number, state="running")

    @property
    def total(self) -> int:
        return sum(max(len(rows), self._plan.trials_per_study) for rows in self.trials.values())

    @property
    def done(self) -> bool:
        return sum(row.state != "running" for rows in self.trials.values() for row in rows) == self.total

    def run(self, jobs: Jobs) -> None:
        if self.done:
            return
        at_once = jobs.start().placement.concurrent_trials
        jobs.poll()  # The workers start while Optuna is imported.
        self._resume()
        while not self.done:
            self._show()
            while self._running < at_once and (work := self._take(jobs, at_once)):
                self._running += 1
                fail = partial(self._record_failure, work)
                pools = self._studies[work.study].pools
                jobs.add(_job("", work.name, work, pools, partial(self._record, work), fail))
            jobs.poll()
        self._show()

    def choose_winners(self, jobs: Jobs) -> Iterator[tuple[Study, TrialRow]]:
        """A study's best trial, or its best finalist on fresh images."""
        for name, study in self._studies.items():
            assert self._plan.spec.search is not None
            best = ranked(self.trials[name])
            if not best:
                self._books.failures[f"every trial of {name}"] = str(self.trials[name][0].error)
                continue
            if failed := [row.number for row in self.trials[name] if row.state == "failed"]:
                start = ", the starting point among them, so the winner may be worse than it" * (
                    failed[0] == 0
                )
                self._books.say(
                    f"note: {len(failed)} trial(s) of {name} failed{start}. Running this again repeats them."
                )
            finalists = best[: self._plan.spec.search.finalists] if study.fresh else []
            for row in finalists:
                if row.final_score is None:
                    title, save = f"finalist {row.number} of {name}", partial(self._record_final, row)
                    jobs.add(_job("finalists", title, self._work(row), study.fresh, save))
            jobs.finish("finalists")
            met = [row for row in finalists if row.final_score is not None]
            yield study, max(met, key=lambda row: row.final_score or 0, default=best[0])

    def _resume(self) -> None:
        from cdfsl_bench.sweep.searching.proposer import Proposer

        dimensions, search = self._plan.dimensions, self._plan.spec.search
        assert dimensions is not None and search is not None
        if search.sampler == "blockwise" and search.trials < (needed := dimensions.first_pass()):
            self._books.say(
                f"note: trying every dimension once takes {needed} trials, and search.trials is {search.trials}, so "
                f"the last ones, such as {dimensions.items[-1].name}, may stay untried. Raise it, or search fewer."
            )
        self._proposers = {
            name: Proposer(
                dimensions, search.sampler, self._plan.spec.protocol.seed, [row.params for row in rows]
            )
            for name, rows in self.trials.items()
            if not self._gradient
        }
        for rows in self.trials.values():
            for row in rows:
                if row.state == "running":
                    self._waiting.append(self._work(row, dimensions.blocks_to_keep(None)))
                else:
                    self._tell(row)

    def _take(self, jobs: Jobs, at_once: int) -> TrialWork | None:
        """A trial that can start now."""
        while not (ready := [work for work in self._waiting if not jobs.awaits_training(work.methods)]):
            # Proposals made far ahead of their results would be blind ones.
            if len(self._waiting) > at_once or not self._propose():
                return None
        work = ready[0]
        self._waiting.remove(work)
        margin = self._plan.spec.search.prune_margin if self._plan.spec.search else None
        best = ranked(self.trials[work.study])
        if margin is not None and not work.to_fit and best and best[0].early_score is not None:
            return replace(work, prune_below=best[0].early_score - margin)
        return work

    def _propose(self) -> bool:
        from cdfsl_bench.sweep.searching.gradient import propose_around_fit

        plan = self._plan
        for name, rows in self.trials.items():
            if len(rows) >= plan.trials_per_study or plan.dimensions is None:
                continue
            if self._gradient:
                proposal = propose_around_fit(
                    plan.dimensions, rows, plan.trials_per_study, plan.spec.protocol.seed
                )
            else:
                proposal = self._proposers[name].propose()
            if proposal:
                columns: dict[str, Any] = {"params": proposal.point, "state": "running"} | (
                    {"curve": []} if proposal.fits else {}
                )
                rows.append(self._books.save_trial(name, len(rows), **columns))
                self._waiting.append(self._work(rows[-1], proposal.keep))
                return True
        return False

    def _work(self, row: TrialRow, keep: tuple[int, ...] = ()) -> TrialWork:
        plan, shared = self._plan, self._plan.searched_parts()
        assert plan.dimensions is not None
        return TrialWork(
            row.study,
            row.number,
            plan.trial_methods(row.params),
            plan.trial_readout(row.params) if plan.faithfulness else None,
            keep,
            # A gradient search makes few passes, and the metrics need the same ones.
            shared_parts=(shared or frozenset()) if self._gradient else shared,
            to_fit=tuple(each for each in plan.dimensions.items if each.blocks and row.curve == []),
        )

    def _record(self, work: TrialWork, reply: "Reply") -> None:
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

    def _record_failure(self, work: TrialWork, cause: str) -> None:
        self._end(work, state="failed", error=cause)
        self._books.say(f"trial {work.number} of {work.study} failed: {cause}")

    def _record_final(self, row: TrialRow, reply: "Reply") -> None:
        row.final_score = reply.value["score"]
        self._books.save_trial(row.study, row.number, final_score=row.final_score)

    def _end(self, work: TrialWork, **columns: Any) -> None:
        self._running -= 1
        self.trials[work.study][work.number] = row = self._books.save_trial(
            work.study, work.number, **columns
        )
        self._tell(row)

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
        self._proposers[row.study].tell(row.number, score)

    def _show(self) -> None:
        for name, rows in self.trials.items():
            done, best = sum(row.state != "running" for row in rows), ranked(rows)
            total = max(len(rows), self._plan.trials_per_study)
            self._books.show(f"search {name}", done, total, f"best {best[0].score:.2f}" if best else "")


def ranked(rows: Sequence[TrialRow]) -> list[TrialRow]:
    """The complete trials, best first. The earlier one wins a tie, so the baseline does."""
    return sorted(
        (row for row in rows if row.score is not None), key=lambda row: (-(row.score or 0), row.number)
    )


def _job(
    phase: str, name: str, work: TrialWork, pools: Sequence[SearchPool], on_done: Any, on_failure: Any = None
) -> Job:
    parts = [part for pool in pools for part in pool.parts]
    return Job(phase, name, "trial", (work, pools), on_done, work.methods, parts, on_failure)

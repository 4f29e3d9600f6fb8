"""A sweep's jobs as Tune's trials: the searcher hands them out, the scheduler ends weak ones, a callback hears back.

Tune is never asked to restore anything. SQL is the truth, so these keep no state worth a snapshot.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cdfsl_bench.records.errors import describe_failure
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.jobs import Job, Jobs
from cdfsl_bench.sweep.running.messages import ORDER, REPLY, Order, Progress, Reply
from cdfsl_bench.sweep.running.placement import Placement, Share

# However short the timeout, a new worker has this long to import PyTorch.
START_SECONDS = 600
SECONDS_BETWEEN_LOOKS = 0.5


class Abort(BaseException):
    """Carries an error of the driver's out of Tune, which would wrap it, or take it for a trial's and go on."""


@contextmanager
def aborting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Abort from error


class Unpickled:
    """Tune writes its searcher and callbacks to a file. Ours lead to the database's password."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


@dataclass
class Sent:
    """A job that Tune has."""

    job: Job
    number: int
    share: Share
    file: Path
    # The trial while a worker has it, the job's last sign of progress, and when that came.
    trial: Trial | None = None
    sign: str = ""
    since: float = field(default_factory=time.monotonic)
    timed_out: bool = False


class JobSearcher(Unpickled, Searcher):
    """Gives Tune no more jobs than can run, so that each trial is proposed with all results so far in view.

    `refill` is called when a worker would be free and no job is ready. It may add some.
    """

    def __init__(
        self,
        spec: SweepSpec,
        jobs: Jobs,
        run_log: RunLog,
        placement: Placement,
        refill: Callable[[], None],
        folder: Path,
    ) -> None:
        super().__init__()
        self.spec, self.jobs, self.run_log = spec, jobs, run_log
        self.sent: dict[str, Sent] = {}
        self.finished = False
        self._placement, self._refill, self._folder, self._numbers = placement, refill, folder, count()

    def suggest(self, trial_id: str) -> Any:
        with aborting():
            job = self._next()
            while job is None and not self.sent and self.jobs.waiting:
                self.run_log.heartbeat()
                self.jobs.show()
                self.jobs.wait_for_pixels(SECONDS_BETWEEN_LOOKS)
                job = self._next()
            if job is None:
                self.finished = not self.sent
                return Searcher.FINISHED if self.finished else None
            self.jobs.take(job)
            share, file = self._placement.share_for(job.trains), self._folder / f"{trial_id}.order"
            memory_gb = self.spec.resources.memory_gb
            Order(
                job.name, job.task, job.arguments, self.spec.name, self.jobs.workdir, share, memory_gb
            ).save(file)
            self.sent[trial_id] = Sent(job, next(self._numbers), share, file)
            return {
                **job.settings,
                "sweep": self.spec.name,
                "name": job.name,
                "task": job.task,
                ORDER: str(file),
            }

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Recorder` ends the jobs: Tune hides an exception that is raised from here."""

    def save(self, checkpoint_path: str) -> None:
        pass

    def release(self, trial_id: str) -> Job:
        """Tune is done with this trial."""
        sent = self.sent.pop(trial_id)
        for file in (sent.file, Progress(sent.file).file):
            file.unlink(missing_ok=True)
        return sent.job

    def _next(self) -> Job | None:
        placement, taken = self._placement, [each.share for each in self.sent.values()]
        has_room = placement.has_room(taken, placement.trial)
        training = self.jobs.next_ready(trains=True)
        can_train = training and placement.has_room(taken, placement.training)
        if has_room and not can_train and not self.jobs.next_ready(trains=False):
            self._refill()
        if training := self.jobs.next_ready(trains=True):
            if placement.has_room(taken, placement.training):
                return training
            # Small jobs must not keep taking what a larger one waits for.
            if taken.count(placement.training) < placement.room(placement.training):
                return None
        return self.jobs.next_ready(trains=False) if has_room else None


class EpochScheduler(Unpickled, FIFOScheduler):
    """Ends a training that every study has given up."""

    def __init__(self, searcher: JobSearcher) -> None:
        super().__init__()
        self._sent = searcher.sent

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with aborting():
            return self.CONTINUE if self._sent[trial.trial_id].job.on_epoch(result[REPLY]) else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest gets a worker that has become free. An older one would give up its own, half started."""
        pending = [trial for trial in tune_controller.get_live_trials() if trial.status == Trial.PENDING]
        return max(pending, key=lambda trial: self._sent[trial.trial_id].number, default=None)


class Recorder(Unpickled, tune.Callback):
    """Brings each job's outcome to the driver, and ends a job that shows no progress. It is the first callback."""

    def __init__(self, searcher: JobSearcher) -> None:
        self._searcher, self._sent = searcher, searcher.sent
        self._jobs, self._run_log = searcher.jobs, searcher.run_log
        self._minutes = searcher.spec.resources.timeout_minutes
        self._looked = 0.0

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with aborting():
            sent = self._sent[trial.trial_id]
            Progress(sent.file).file.unlink(missing_ok=True)
            sent.trial, sent.sign, sent.since = trial, "", time.monotonic()
            sent.job.on_start()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        with aborting():
            reply = result.pop(REPLY)  # The other callbacks get the same dict.
            self._sent[trial.trial_id].since = time.monotonic()
            if result["done"]:
                self._jobs.end(self._searcher.release(trial.trial_id), reply)

    def on_trial_recover(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        sent = self._sent[trial.trial_id]
        sent.trial = None
        self._run_log.say(f"the worker of {sent.job.name} was lost, so it runs again")

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with aborting():
            if not self._sent[trial.trial_id].timed_out and trial.should_recover():
                # Tune retries a trial whose worker died under it, but not one that it gave to a dead idle worker.
                self._jobs.put_back(self._searcher.release(trial.trial_id))
            else:
                reply = Reply(error=self._cause(trial))
                self._jobs.end(self._searcher.release(trial.trial_id), reply)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() - self._looked < SECONDS_BETWEEN_LOOKS:
            return
        self._looked = time.monotonic()
        with aborting():
            for sent in self._sent.values():
                self._watch(sent)
            self._jobs.show()
            self._run_log.heartbeat()

    def _watch(self, sent: Sent) -> None:
        if sent.trial is None or sent.timed_out:
            return
        if (sign := Progress(sent.file).read()) and sign != sent.sign:
            sent.sign, sent.since = sign, time.monotonic()
            if sent.job.trains:
                sent.job.done = int(sign.split()[0])
        allowed = 60 * self._minutes if sent.sign else max(60 * self._minutes, START_SECONDS)
        if time.monotonic() - sent.since > allowed:
            sent.timed_out, sent.trial.max_failures = True, 0
            worker: Any = sent.trial.temporary_state.ray_actor
            ray.kill(worker)

    def _cause(self, trial: Trial) -> str:
        if self._sent[trial.trial_id].timed_out:
            return (
                f"it showed no progress for {self._minutes:g} minutes. Look for a hang in your own code, "
                "or raise resources.timeout_minutes."
            )
        error = trial.get_pickled_error()
        if isinstance(error, RayTaskError):
            return describe_failure(error.cause)
        return "its worker died again and again. It may be out of memory."

"""The graph's jobs as the trials of one `Tuner`. SQL is the truth, so Tune is never asked to restore anything."""

import pickle
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cdfsl_bench.records.errors import describe_failure, is_disk_full
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.callbacks import Guarded, Unpickled
from cdfsl_bench.sweep.running.jobs import Job, Jobs, Reply
from cdfsl_bench.sweep.running.nodes import PATIENCE_SECONDS, SECONDS_BETWEEN_LOOKS, Nodes
from cdfsl_bench.sweep.running.placement import Placement
from cdfsl_bench.sweep.running.worker import ORDER, PROGRESS, REPLY, JobError, Order, Worker, for_loggers

# Without a limit, Tune would let only one trial wait for a worker.
MOST_AT_ONCE = 100_000


class Abort(BaseException):
    """Carries an error of the driver's out of Tune, which would wrap it, or take it for a trial's and go on."""


@contextmanager
def aborting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Abort from error


@dataclass
class Sent:
    """A job that Tune has, its worker's last word on its progress, and when that changed."""

    job: Job
    order: Order
    progress: object = None
    since: float = field(default_factory=time.monotonic)


class JobSearcher(Unpickled, Searcher):
    def __init__(
        self, spec: SweepSpec, jobs: Jobs, run_log: RunLog, nodes: Nodes, placement: Placement
    ) -> None:
        super().__init__()
        self.spec, self.jobs, self.run_log, self.nodes, self.placement = spec, jobs, run_log, nodes, placement
        self.sent: dict[str, Sent] = {}
        self.finished, self._looked = False, 0.0

    def suggest(self, trial_id: str) -> Any:
        with aborting():
            while not (job := self.jobs.next_job(self.nodes.room(self.placement))):
                # With nothing to run, Tune would ask again only after a second.
                if self.sent or not self.jobs.waiting:
                    self.finished = not self.sent
                    return Searcher.FINISHED if self.finished else None
                self.look_around()
                self.jobs.wait_for_pixels(SECONDS_BETWEEN_LOOKS)
            share = self.placement.training if job.trains else self.placement.trial
            request, paths = self.nodes.request(share), list(self.nodes.paths)
            order = Order(
                self.jobs.workdir, share, request, self.spec.resources, paths, pickle.dumps(job.arguments)
            )
            self.sent[trial_id] = Sent(job, order)
            names = {"sweep": self.spec.name, "name": job.name, "task": job.task}
            return for_loggers(dict(job.settings)) | names | {ORDER: order}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`Recorder` ends the jobs: Tune hides an exception that is raised from here."""

    def save(self, checkpoint_path: str) -> None:
        pass

    def look_around(self) -> None:
        if time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self._looked, sent = time.monotonic(), list(self.sent.values())
            self.nodes.look()
            self.nodes.wait_for(
                sent[0].order.share if sent and not any(each.job.started for each in sent) else None
            )
            self.jobs.show()
            self.run_log.heartbeat()


class EpochScheduler(Unpickled, FIFOScheduler):
    """Ends a training that every study has given up."""

    def __init__(self, searcher: JobSearcher) -> None:
        super().__init__()
        self._searcher, self._sent = searcher, searcher.sent

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with aborting():
            goes_on = REPLY not in result or self._sent[trial.trial_id].job.on_epoch(result[REPLY])
            return self.CONTINUE if goes_on else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """A worker that has become free goes to the oldest job that has none starting for it."""
        pending = [trial for trial in tune_controller.get_live_trials() if trial.status == Trial.PENDING]
        if not pending:
            return None
        pending.sort(key=lambda trial: self._sent[trial.trial_id].since)
        oldest = self._sent[pending[0].trial_id]
        if time.monotonic() - oldest.since > PATIENCE_SECONDS:
            return pending[0]
        running = sum(each.job.started for each in self._sent.values())
        starting = oldest.order.share.room(self._searcher.nodes.usable) - running - 1
        return pending[min(max(starting, 0), len(pending) - 1)]


class Recorder(Unpickled, tune.Callback):
    """Brings what becomes of each trial to the graph. It is the first callback, and the others see what it leaves."""

    def __init__(self, searcher: JobSearcher) -> None:
        self._searcher, self._sent, self._jobs = searcher, searcher.sent, searcher.jobs

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with aborting():
            sent = self._sent[trial.trial_id]
            sent.since, trial.config.pop(ORDER).arguments = time.monotonic(), b""
            self._jobs.start(sent.job)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        with aborting():
            sent = self._sent[trial.trial_id]
            if PROGRESS in result:
                if result[PROGRESS] != sent.progress:
                    sent.progress, sent.since = result[PROGRESS], time.monotonic()
                sent.job.done = max(sent.job.done, result[PROGRESS][1])
                return
            reply, sent.since = result.pop(REPLY), time.monotonic()
            result["training_iteration"] = result.get("epoch", 1)
            if result["done"]:
                self._jobs.record(self._sent.pop(trial.trial_id).job, reply)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with aborting():
            sent, cause = self._sent.pop(trial.trial_id), _exception_of(trial)
            minutes, job, nodes = sent.order.resources.timeout_minutes, sent.job, self._searcher.nodes
            if isinstance(cause, OSError) and is_disk_full(cause):
                raise cause
            if isinstance(cause, JobError):
                self._jobs.record(job, cause.args[0])
            elif cause is None and job.started and time.monotonic() - sent.since > 60 * minutes:
                way_out = "Look for a hang in your own code, or raise resources.timeout_minutes."
                self._jobs.record(
                    job, Reply(error=f"it showed no progress for {minutes:g} minutes. {way_out}")
                )
            else:
                nodes.look()
                reason = (
                    describe_failure(cause)
                    if cause
                    else "its worker died again and again. It may be out of memory."
                )
                # A node that has not answered yet may be to blame.
                self._jobs.lose(job, reason, counts=not nodes.asked)
                if job.lost_workers == 1 and not nodes.asked:
                    self._searcher.run_log.say(f"the worker of {job.name} was lost, so it runs again")

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with aborting():
            self._searcher.look_around()


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
    """Tune reuses a worker for any job of its size."""
    return tune.PlacementGroupFactory(**config[ORDER].request) if ORDER in config else None


def _exception_of(trial: Trial) -> BaseException | None:
    """None if its worker died. `get_pickled_error` would look in the storage folder, which gets the file later."""
    error = pickle.loads(Path(trial.pickled_error_file).read_bytes()) if trial.pickled_error_file else None
    return error.cause if isinstance(error, RayTaskError) else None


def run_jobs(
    spec: SweepSpec,
    jobs: Jobs,
    run_log: RunLog,
    nodes: Nodes,
    placement: Placement,
    callbacks: Sequence[tuple[Plugin, tune.Callback]],
) -> None:
    """Until no job is left, and the graph's `refill` adds none."""
    searcher = JobSearcher(spec, jobs, run_log, nodes, placement)
    tuner = tune.Tuner(
        tune.with_resources(Worker, _resources),  # type: ignore[arg-type]
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=EpochScheduler(searcher),
            num_samples=-1,
            max_concurrent_trials=MOST_AT_ONCE,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=run_log.folder_name,
            storage_path=str(jobs.workdir.root.absolute() / "tune"),
            callbacks=[
                Recorder(searcher),
                *(Guarded(plugin, each, run_log.fail) for plugin, each in callbacks),
            ],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    # Tune takes SIGUSR1 as an order to stop, and returns as if it were done.
    handler = signal.getsignal(signal.SIGUSR1)
    try:
        tuner.fit()
    except Abort as abort:
        assert abort.__cause__ is not None
        raise abort.__cause__ from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, handler)
    if not searcher.finished:
        raise KeyboardInterrupt
    jobs.show()

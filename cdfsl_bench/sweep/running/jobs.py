"""Ray tasks as the driver sees them: each is sent out once its checkpoints exist."""

import errno
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cdfsl_bench.data import ImageSet
from cdfsl_bench.progress import Bars
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.method import Method
from cdfsl_bench.sweep.planning.plan import name_training
from cdfsl_bench.sweep.running import worker
from cdfsl_bench.sweep.running.nodes import Placement, Share
from cdfsl_bench.training.job import count_steps
from cdfsl_bench.weights.library import checkpoint_key

# How often work is sent out again after its worker or node died.
RETRIES = 5


@dataclass(frozen=True)
class Job:
    """`function(setting, *arguments)` runs on a worker, and `on_done(value)` on the driver."""

    stage: str
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    on_done: Callable[[Any], object]
    needs: Sequence[Method] = ()


class Jobs:
    """`heartbeat` is called on every poll. `failures` maps a failed job's name to its cause."""

    def __init__(
        self, setting: worker.Setting, placement: Placement, bars: Bars, heartbeat: Callable[[], None]
    ) -> None:
        self.setting = setting
        self.placement = placement
        self.failures: dict[str, str] = {}
        self._bars = bars
        self._heartbeat = heartbeat
        self._waiting: list[Job] = []
        self._running: dict[ray.ObjectRef, Job] = {}
        self._counts: dict[str, list[int]] = {}
        # Checkpoints that do not exist yet, by key: their job's name, a method that uses them, and its steps.
        self._untrained: dict[str, tuple[str, Method, int]] = {}
        self._steps = 0
        self._shown = 0.0

    def train(self, methods: Iterable[Method], pool: ImageSet) -> None:
        for method in methods:
            training, key = method.training, checkpoint_key(method)
            assert training is not None
            name = name_training(method)
            self._untrained[key] = name, method, count_steps(training, pool)
            self._steps += self._untrained[key][2]
            done = lambda _, key=key: self._untrained.pop(key)  # noqa: E731
            self._send(Job("", name, worker.train_checkpoint, (method, pool), done), self.placement.training)

    def add(self, job: Job) -> None:
        self._counts.setdefault(job.stage, [0, 0])[1] += 1
        self._waiting.append(job)

    def ready(self, methods: Iterable[Method]) -> bool:
        """Whether their checkpoints exist. Raises `WorkError` if one never will."""
        missing = [self._untrained[key][0] for key in map(checkpoint_key, methods) if key in self._untrained]
        for name in missing:
            if name in self.failures:
                raise WorkError(f"{name} failed: {self.failures[name]}")
        return not missing

    def poll(self, seconds: float = 0) -> None:
        """Send out what is ready and take in what has ended, waiting this long for something to end."""
        self._heartbeat()
        waiting, self._waiting = self._waiting, []
        for job in waiting:
            try:
                if self.ready(job.needs):
                    self._send(job, self.placement.trial)
                else:
                    self._waiting.append(job)
            except WorkError:
                self._counts[job.stage][0] += 1  # The training job's failure is on record already.
        if self._running:
            for reference in ray.wait(list(self._running), timeout=seconds)[0]:
                self._collect(reference)
        if seconds or time.monotonic() - self._shown > 0.5:
            self._show()

    def finish(self) -> None:
        while self._waiting or self._running:
            self.poll(0.5)

    def _send(self, job: Job, share: Share) -> None:
        task = ray.remote(job.function).options(
            name=job.name, num_cpus=share.cpus, num_gpus=share.gpus, max_retries=RETRIES
        )
        self._running[task.remote(replace(self.setting, cpus=share.cpus), *job.arguments)] = job

    def _collect(self, reference: ray.ObjectRef) -> None:
        job = self._running.pop(reference)
        if job.stage:
            self._counts[job.stage][0] += 1
        try:
            value = ray.get(reference)
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if is_disk_full(cause):
                raise cause from None
            self.failures[job.name] = describe_failure(cause)
            self._bars.say(f"{job.name} failed: {self.failures[job.name]}")
        else:
            job.on_done(value)

    def _show(self) -> None:
        self._shown = time.monotonic()
        left = 0
        for _, method, steps in self._untrained.values():
            left += steps
            with suppress(FileNotFoundError, ValueError):
                left -= int(worker.steps_file(self.setting.workdir, method).read_text())
        if self._steps:
            self._bars.show("source training", self._steps - left, self._steps)
        for stage, (done, total) in self._counts.items():
            self._bars.show(stage, done, total)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe_failure(error: BaseException) -> str:
    text = str(error).strip()
    return text if isinstance(error, InputError | WorkError) else f"{type(error).__name__}: {text:.500}"

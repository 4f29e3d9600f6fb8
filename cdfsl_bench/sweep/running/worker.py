"""The Trainable that runs every job. The driver imports this, so torch comes in only on the worker."""

import faulthandler
import gc
import pickle
import re
import socket
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ray
from ray import tune

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.errors import DivergedError, describe_failure, is_disk_full
from cdfsl_bench.records.spec import Resources
from cdfsl_bench.sweep.running.cluster import name_process
from cdfsl_bench.sweep.running.jobs import Reply
from cdfsl_bench.sweep.running.placement import Share
from cdfsl_bench.sweep.startup import collector_paused

if TYPE_CHECKING:
    from cdfsl_bench.sweep.running.tasks import Step, Tasks

# Keys of a config and of a result that are for us, and not for loggers.
ORDER, REPLY, PROGRESS = "order", "reply", "progress"
SECONDS_A_STEP = 1


@dataclass(repr=False)
class Order:
    """What a worker needs beside a job's name and task. `paths` must exist where it runs."""

    workdir: Workdir
    share: Share
    request: dict[str, Any]
    resources: Resources
    paths: list[str]
    # Pickled, since reading them may import torch.
    arguments: bytes

    def __deepcopy__(self, _memo: object) -> Self:
        """Tune keeps copies of every config. With one order in all of them, emptying it frees its memory."""
        return self


class JobError(Exception):
    """The job is to blame and not its worker, so it is not sent out again. Its argument is the reply."""


def for_loggers(values: dict[str, Any]) -> dict[str, Any]:
    """MLflow takes only these characters in a name, and `tau.10+11` has another."""
    return {re.sub(r"[^\w ./-]", "_", name): value for name, value in values.items()}


class Worker(tune.Trainable):
    """A thread does the work, and each step brings an epoch, the job's end or else its progress.

    Models and activations outlast a job.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self.tasks: Tasks | None = None
        self._thread = ThreadPoolExecutor(1)
        self.reset_config(self.config)  # `config` is a copy, and this one goes into every result.

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._order: Order = new_config.pop(ORDER)
        self._name, self._task, self._sweep = (new_config[key] for key in ("name", "task", "sweep"))
        self._steps: Iterator[Step] | None = None
        self._coming: Future[dict[str, Any]] | None = None
        # When the job last got on, and the steps that it has trained.
        self._moved, self._trained = 0.0, 0
        return True

    def step(self) -> dict[str, Any]:
        name_process(self._name)
        coming = self._coming or self._thread.submit(self._advance)
        self._coming = None if wait([coming], SECONDS_A_STEP).done else coming
        return {PROGRESS: (self._moved, self._trained)} if self._coming else coming.result()

    def _advance(self) -> dict[str, Any]:
        tasks = self.tasks = self.tasks or self._start()
        started, self._moved = time.perf_counter(), 0.0
        self._note_progress(None)
        try:
            self._steps = self._steps or tasks.run(self._task, pickle.loads(self._order.arguments))
            value, figures, done = next(self._steps)
        except Exception as error:
            if (isinstance(error, OSError) and is_disk_full(error)) or tasks.device_is_spoiled():
                raise
            raise JobError(
                Reply(error=describe_failure(error), diverged=isinstance(error, DivergedError))
            ) from error
        finally:
            faulthandler.cancel_dump_traceback_later()
        node = f"{socket.gethostname()} {ray.get_runtime_context().get_node_id()[:8]}"
        reply = Reply(value, done, node=node, seconds=time.perf_counter() - started)
        return for_loggers(figures) | {REPLY: reply, "done": done}

    def _note_progress(self, trained: int | None) -> None:
        """Without any, the process ends. That works even if the job never lets another thread run."""
        self._trained = trained or self._trained
        if time.monotonic() - self._moved > SECONDS_A_STEP:
            self._moved = time.monotonic()
            seconds = 60 * self._order.resources.timeout_minutes + 2 * SECONDS_A_STEP
            faulthandler.dump_traceback_later(min(seconds, 1e9), exit=True, file=2)

    def _start(self) -> "Tasks":
        """Not in `setup`: Tune gives up a worker that is still starting when another becomes free."""
        order = self._order
        for path in order.paths:
            Path(path).stat()
        with collector_paused():
            from cdfsl_bench.sweep.running.tasks import Tasks

            gc.freeze()  # Or each full collection walks through all of PyTorch.
        return Tasks(self._sweep, order.workdir, order.share, order.resources.memory_gb, self._note_progress)

    def __repr__(self) -> str:
        """The actor's name in the Ray dashboard."""
        return f"worker of {self.config.get('sweep')}"

"""The Trainable that runs every job. The driver imports this, so torch comes in only on the worker."""

import gc
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from cdfsl_bench.records.errors import DivergedError, describe_failure, is_disk_full
from cdfsl_bench.sweep.running.cluster import name_process
from cdfsl_bench.sweep.running.messages import ORDER, REPLY, Order, Progress, Reply
from cdfsl_bench.sweep.startup import collector_paused

if TYPE_CHECKING:
    from cdfsl_bench.sweep.running.tasks import Step, Tasks


class Worker(tune.Trainable):
    """A step is an epoch of a training, or any other job whole. Models and activations outlast a job."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # A plug-in's relative paths keep their meaning.
        super().__init__(*arguments, **keywords)

    def setup(self, config: dict[str, Any]) -> None:
        self.tasks: Tasks | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._file = Path(new_config[ORDER])
        self._order: Order | None = None
        self._steps: Iterator[Step] | None = None
        return True

    def step(self) -> dict[str, Any]:
        """An exception makes Tune replace this worker and run the job again, so a job's own failure is a reply."""
        with collector_paused():
            order = self._order = self._order or Order.load(self._file)
            name_process(order.name)
            tasks = self.tasks = self.tasks or _start(order)
        started = time.perf_counter()
        try:
            self._steps = self._steps or tasks.run(order, Progress(self._file))
            value, figures, done = next(self._steps)
        except Exception as error:
            if isinstance(error, OSError) and is_disk_full(error):
                return {REPLY: Reply(fatal=error), "done": True}
            if tasks.device_is_spoiled():
                raise
            cause = describe_failure(error)
            return {
                REPLY: Reply(error=cause, diverged=isinstance(error, DivergedError)),
                "error": cause,
                "done": True,
            }
        node = f"{socket.gethostname()} {ray.get_runtime_context().get_node_id()[:8]}"
        return figures | {REPLY: Reply(value, node=node, seconds=time.perf_counter() - started), "done": done}

    def __repr__(self) -> str:
        """The actor's name in the Ray dashboard."""
        return f"worker of {self.config.get('sweep')}"


def _start(order: Order) -> "Tasks":
    """Not in `setup`: Tune gives up a worker that is still starting when another becomes free."""
    from cdfsl_bench.sweep.running.tasks import Tasks

    gc.freeze()  # Or each full collection walks through all of PyTorch.
    return Tasks(order.sweep, order.workdir, order.share, order.memory_gb)

"""A Ray actor that runs one job at a time. The driver imports this, so torch comes in only on the worker."""

import gc
import socket
import time
from dataclasses import dataclass
from typing import Any

import ray

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.errors import describe_failure, is_disk_full
from cdfsl_bench.sweep.running.home import leave_private_home
from cdfsl_bench.sweep.running.placement import Share
from cdfsl_bench.sweep.startup import collector_paused


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None
    # The failure was the worker's and not the job's, so another worker should try.
    worker_lost: bool = False
    node: str | None = None
    seconds: float | None = None


class Worker:
    def __init__(self, sweep: str, workdir: Workdir, memory_gb: float | None) -> None:
        self.sweep, self.workdir, self.memory_gb = sweep, workdir, memory_gb

    def warm_up(self, share: Share) -> None:
        leave_private_home()
        with collector_paused():
            from cdfsl_bench.sweep.running.tasks import Tasks

            gc.freeze()  # Or each full collection walks through all of PyTorch.

        self.tasks = Tasks(self.sweep, self.workdir, share, self.memory_gb)

    def run(self, task: str, *arguments: Any) -> Reply:
        started = time.perf_counter()
        try:
            value = getattr(self.tasks, task)(*arguments)
        except Exception as error:
            if is_disk_full(error):
                raise
            return Reply(error=describe_failure(error), worker_lost=self.tasks.device_is_spoiled())
        node = f"{socket.gethostname()} {ray.get_runtime_context().get_node_id()[:8]}"
        return Reply(value, node=node, seconds=time.perf_counter() - started)

    def __repr__(self) -> str:
        """The actor's name in the Ray dashboard."""
        return f"worker of {self.sweep}"

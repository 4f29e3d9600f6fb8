"""A sweep's workers: Ray actors, each of which stays warm for training, trials and reports."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cdfsl_bench.cache import Workdir
from cdfsl_bench.records.errors import describe_failure
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.running.jobs import Job
from cdfsl_bench.sweep.running.placement import Placement, Share
from cdfsl_bench.sweep.running.worker import Reply, Worker

# A worker with nothing to do for this long gives its share back, for whoever else uses the cluster.
IDLE_SECONDS = 60


@dataclass(eq=False)
class _Hired:
    """Starting while it has a call and no job; idle while it has neither."""

    actor: Any
    share: Share
    call: Any
    job: Job | None = None
    idle_since: float = 0


class Pool:
    def __init__(self, spec: SweepSpec, workdir: Workdir, placement: Placement) -> None:
        self.placement = placement
        self._arguments = spec.name, workdir, spec.resources.memory_gb
        self._hired: list[_Hired] = []
        self._due: Sequence[Job] = ()

    def send(self, due: Sequence[Job], ready: Callable[[Job], bool]) -> list[Job]:
        """Hire workers for the jobs, and start the ready ones on idle workers. Returns those."""
        # One size of share at a time, so that small workers never hold what a waiting large one needs.
        share = self._share(due[0]) if due else None
        for worker in [each for each in self._hired if each.job is None]:
            idle_for_long = (
                not due and worker.call is None and time.monotonic() - worker.idle_since > IDLE_SECONDS
            )
            if idle_for_long or share not in (None, worker.share):
                self._dismiss(worker)
        self._due = due = [job for job in due if self._share(job) == share]
        own = [each for each in self._hired if each.share == share]
        room = self.placement.room(share) - len(own) if share else 0
        for job in due[sum(each.job is None for each in own) :][: max(room, 0)]:
            self._hire(self._share(job))
        started = list(zip(filter(ready, due), [each for each in own if each.call is None], strict=False))
        for job, worker in started:
            worker.job, worker.call = (
                job,
                worker.actor.run.options(name=job.name).remote(job.task, *job.arguments),
            )
        self._due = [job for job in due if job not in dict(started)]
        return [job for job, _ in started]

    def collect(self, seconds: float) -> Iterator[tuple[Job, Reply]]:
        """The jobs that have ended, after waiting this long for one."""
        busy = {each.call: each for each in self._hired if each.call}
        if not busy:
            time.sleep(min(seconds, 0.05))
        for call in ray.wait(list(busy), timeout=seconds)[0] if busy else ():
            worker = busy[call]
            job, worker.job, worker.call, worker.idle_since = worker.job, None, None, time.monotonic()
            try:
                reply = ray.get(call)
            except RayError as error:
                cause = error.cause if isinstance(error, RayTaskError) else None
                if isinstance(cause, OSError):
                    raise cause from None
                problem = (
                    describe_failure(cause)
                    if cause
                    else "its worker died again and again. It may be out of memory."
                )
                reply = Reply(error=problem, worker_lost=True)
                # A worker that cannot even start would otherwise be hired for ever.
                job = job or next(iter(self._due), None)
            if reply and reply.worker_lost:
                self._dismiss(worker)
            if job:
                yield job, reply

    def _share(self, job: Job) -> Share:
        return self.placement.training if job.trains else self.placement.trial

    def _hire(self, share: Share) -> None:
        """A new process, so it sees the GPU that Ray gave it, and frees that when it is dismissed."""
        options: dict[str, Any] = {"num_cpus": share.cpus, "num_gpus": share.gpus}
        if share.gpus and (broken := [node.id for node in self.placement.nodes if node.broken]):
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(broken)})"}
        actor: Any = ray.remote(**options)(Worker).remote(*self._arguments)
        self._hired.append(_Hired(actor, share, actor.warm_up.remote(share)))

    def _dismiss(self, worker: _Hired) -> None:
        ray.kill(worker.actor)
        self._hired.remove(worker)

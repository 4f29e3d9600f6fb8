"""A sweep's jobs. Each is ready once its pixels are decoded and the jobs before it have ended."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.method import Method
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.messages import Reply

TRAINING = "source training"

Pixels = tuple[ImageSet, Preprocessing]


@dataclass(eq=False)
class Job:
    """A worker runs the method `task` of `Tasks` with the arguments, and the driver `on_done` with its last reply.

    Without `on_failure`, a failure is the sweep's. Without a `phase`, progress is the caller's to show.
    """

    phase: str
    name: str
    task: str
    arguments: tuple[Any, ...]
    on_done: Callable[[Reply], object]
    pixels: Sequence[Pixels] = ()
    after: Sequence["Job"] = ()
    on_failure: Callable[[Reply], object] | None = None
    on_start: Callable[[], object] = lambda: None
    # Hears of each epoch but the last, and says whether the job is to go on.
    on_epoch: Callable[[Reply], bool] = lambda reply: True
    # What Tune's callbacks get as its config.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # Its part in its phase's progress, and how much of that is done.
    size: int = 1
    done: int = 0
    ended: bool = False
    error: str | None = None

    @property
    def trains(self) -> bool:
        return self.phase == TRAINING


def pixels_of(methods: Iterable[Method], pools: Sequence[ImageSet]) -> list[Pixels]:
    return [(pool, method.backbone.preprocessing) for method in methods for pool in pools]


class Jobs(ExitStack):
    """Leaving it drops the decoding that has not begun."""

    def __init__(self, workdir: Workdir, run_log: RunLog) -> None:
        super().__init__()
        self.workdir, self._run_log = workdir, run_log
        self.waiting: list[Job] = []
        self._shown: list[Job] = []
        self._decoder = ThreadPoolExecutor(1)
        self._decoding: dict[tuple[str, str], Future[Any]] = {}
        self._needs: dict[Job, list[Future[Any]]] = {}
        self.callback(self._decoder.shutdown, wait=False, cancel_futures=True)

    def add(self, job: Job) -> None:
        self._needs[job] = self.decode(job.pixels)
        self.waiting.append(job)
        if job.phase:
            self._shown.append(job)
        self._drop_if_doomed(job)

    def decode(self, wanted: Iterable[Pixels]) -> list[Future[Any]]:
        """Once and here, while Ray and the workers start."""
        futures = []
        for pool, preprocessing in wanted:
            key = pool.key, preprocessing.key
            if key not in self._decoding:
                self._decoding[key] = self._decoder.submit(
                    load_pixels, pool, preprocessing, self.workdir.cache
                )
            futures.append(self._decoding[key])
        return futures

    def next_ready(self, trains: bool) -> Job | None:
        """The first training, or the first job of any other kind, that could start."""
        for job in self.waiting:
            if job.trains == trains and self._is_ready(job):
                return job
        return None

    def take(self, job: Job) -> None:
        self.waiting.remove(job)
        for decoding in self._needs.pop(job):
            decoding.result()

    def put_back(self, job: Job) -> None:
        self._needs[job] = []
        self.waiting.insert(0, job)

    def wait_for_pixels(self, seconds: float) -> None:
        wait([each for each in self._decoding.values() if not each.done()], seconds, FIRST_COMPLETED)

    def end(self, job: Job, reply: Reply) -> None:
        if reply.fatal:
            raise reply.fatal
        job.ended, job.done, job.error = True, job.size, reply.error
        if reply.error is None:
            job.on_done(reply)
        elif job.on_failure:
            job.on_failure(reply)
        else:
            self._run_log.fail(job.name, reply.error)
        if reply.error is not None:
            for other in list(self.waiting):
                self._drop_if_doomed(other)

    def show(self) -> None:
        self._run_log.show(
            "decoding", sum(each.done() for each in self._decoding.values()), len(self._decoding)
        )
        for phase in dict.fromkeys(job.phase for job in self._shown):
            jobs = [job for job in self._shown if job.phase == phase]
            self._run_log.show(phase, sum(job.done for job in jobs), sum(job.size for job in jobs))

    def _is_ready(self, job: Job) -> bool:
        return all(each.ended for each in job.after) and all(each.done() for each in self._needs[job])

    def _drop_if_doomed(self, job: Job) -> None:
        """The failure of the training that it needs has been reported already."""
        if any(each.error for each in job.after):
            self.waiting.remove(job)
            del self._needs[job]
            job.ended, job.done = True, job.size

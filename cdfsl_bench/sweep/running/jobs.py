"""A sweep's graph of jobs, without Ray. A job is ready once its pixels are decoded and those before it have ended."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.method import Method

if TYPE_CHECKING:
    from cdfsl_bench.sweep.run_log import RunLog

TRAINING = "source training"
# How often a job is sent out again after its worker or node died.
RETRIES = 5

Pixels = tuple[ImageSet, Preprocessing]


class Reply(NamedTuple):
    value: Any = None
    # Whether the job has run to its end. A training that was stopped has not.
    is_last: bool = True
    error: str | None = None
    # The error is that the weights or features became NaN, which the job's settings are to blame for.
    diverged: bool = False
    node: str | None = None
    seconds: float | None = None


class Room(NamedTuple):
    """How many jobs of each kind the cluster could run now, and how many more to offer so that it may grow."""

    trials: int
    trainings: int
    spare: int = 0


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
    started: bool = False
    ended: bool = False
    lost_workers: int = 0
    error: str | None = None

    @property
    def trains(self) -> bool:
        return self.phase == TRAINING


def pixels_of(methods: Iterable[Method], pools: Sequence[ImageSet]) -> list[Pixels]:
    return [(pool, method.backbone.preprocessing) for method in methods for pool in pools]


class Jobs(ExitStack):
    """Leaving it drops the decoding that has not begun."""

    def __init__(self, workdir: Workdir, run_log: "RunLog") -> None:
        super().__init__()
        self.workdir, self._run_log = workdir, run_log
        # Those that no worker has been asked for yet, and those that one has, oldest first.
        self.waiting: list[Job] = []
        self.offered: list[Job] = []
        # It may add jobs when there is room and none is ready.
        self.refill: Callable[[Room], object] = lambda room: None
        # By phase: how much earlier starts of the sweep have done.
        self.done_earlier: Counter[str] = Counter()
        self._shown: list[Job] = []
        self._decoder = ThreadPoolExecutor(1)
        self._decoding: dict[tuple[str, str], Future[Any]] = {}
        self.callback(self._decoder.shutdown, wait=False, cancel_futures=True)

    def add(self, job: Job) -> None:
        self.decode(job.pixels)
        self.waiting.append(job)
        if job.phase:
            self._shown.append(job)
        self._drop_doomed()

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

    def next_job(self, room: Room) -> Job | None:
        """Trainings go first. Few jobs are offered ahead, so that a trial is proposed with the results in view."""
        trainings = [job for job in self.offered if job.trains]
        has_room = len(self.offered) - len(trainings) < room.trials + room.spare
        # A training that waits takes over a worker as it becomes free, which spares starting another.
        can_train = len(trainings) < room.trainings + max(room.spare, 1)
        if (
            has_room
            and not self._first_ready(trains=False)
            and not (can_train and self._first_ready(trains=True))
        ):
            self.refill(room)
        job = self._first_ready(trains=True) if can_train else None
        # Small jobs must not keep taking the cores that a larger one waits for.
        is_due = sum(each.started for each in trainings) < min(len(trainings), room.trainings)
        if job is None and has_room and not is_due:
            job = self._first_ready(trains=False)
        if job:
            for decoding in self.decode(job.pixels):
                decoding.result()
            self.waiting.remove(job)
            self.offered.append(job)
        return job

    def start(self, job: Job) -> None:
        job.started = True
        job.on_start()

    def record(self, job: Job, reply: Reply) -> None:
        self.offered.remove(job)
        job.ended, job.done, job.error = True, job.size, reply.error
        if reply.error is None:
            job.on_done(reply)
        elif job.on_failure:
            job.on_failure(reply)
        else:
            self._run_log.fail(job.name, reply.error)
        self._drop_doomed()

    def lose(self, job: Job, cause: str, *, counts: bool = True) -> None:
        """Its worker is gone, so it is next in line again."""
        job.lost_workers += counts
        if job.lost_workers > RETRIES:
            self.record(job, Reply(error=cause))
            return
        job.started = False
        self.offered.remove(job)
        self.waiting.insert(0, job)

    def wait_for_pixels(self, seconds: float) -> None:
        wait([each for each in self._decoding.values() if not each.done()], seconds, FIRST_COMPLETED)

    def show(self) -> None:
        self._run_log.show(
            "decoding", sum(each.done() for each in self._decoding.values()), len(self._decoding)
        )
        for phase in dict.fromkeys([*+self.done_earlier, *(job.phase for job in self._shown)]):
            jobs, earlier = [job for job in self._shown if job.phase == phase], self.done_earlier[phase]
            self._run_log.show(
                phase, earlier + sum(job.done for job in jobs), earlier + sum(job.size for job in jobs)
            )

    def _first_ready(self, trains: bool) -> Job | None:
        unblocked = (
            job for job in self.waiting if job.trains == trains and all(each.ended for each in job.after)
        )
        return next((job for job in unblocked if all(each.done() for each in self.decode(job.pixels))), None)

    def _drop_doomed(self) -> None:
        """The failure of the training that they need has been reported already."""
        for job in [job for job in self.waiting if any(each.error for each in job.after)]:
            self.waiting.remove(job)
            job.ended, job.done = True, job.size

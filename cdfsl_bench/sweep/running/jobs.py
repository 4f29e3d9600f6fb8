"""The queue of a sweep's jobs. Each is sent out once its pixels are decoded and its checkpoints exist."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.method import Method
from cdfsl_bench.sweep.books import Books
from cdfsl_bench.sweep.planning.plan import Plan, name_training
from cdfsl_bench.sweep.running.cluster import Cluster, token_file
from cdfsl_bench.sweep.running.placement import Node, place

if TYPE_CHECKING:
    from cdfsl_bench.sweep.running.pool import Pool
    from cdfsl_bench.sweep.running.worker import Reply

# How often a job is sent out again after its worker or node died.
RETRIES = 5
TRAINING = "source training"


@dataclass(eq=False)
class Job:
    """A worker runs the method `task` of `Tasks` with the arguments, and the driver `on_done` with its reply.

    Without `on_failure`, a failure is the sweep's. Without a `phase`, progress is the caller's to show.
    """

    phase: str
    name: str
    task: str
    arguments: tuple[Any, ...]
    on_done: Callable[["Reply"], object]
    # The methods and the images that it runs.
    methods: Sequence[Method]
    pools: Sequence[ImageSet]
    on_failure: Callable[[str], object] | None = None
    decoding: list[Future[Any]] = field(default_factory=list)
    losses: int = 0

    @property
    def trains(self) -> bool:
        return self.phase == TRAINING


class Jobs(ExitStack):
    """Leaving it drops the decoding that has not begun. The workers end with the cluster."""

    def __init__(self, plan: Plan, books: Books, cluster: Cluster) -> None:
        super().__init__()
        self.workdir, self._cluster = plan.workdir, cluster
        self._plan, self._books = plan, books
        self._nodes: list[Node] | None = None
        self._pool: Pool | None = None
        self._added: list[Job] = []
        self._waiting: list[Job] = []
        self._ended: set[Job] = set()
        # The job that trains each checkpoint that did not exist, by the weights' key.
        self._training: dict[str, Job] = {}
        self._decoder = ThreadPoolExecutor(1)
        self._decoding: dict[tuple[str, str], Future[Any]] = {}
        self.callback(self._decoder.shutdown, wait=False, cancel_futures=True)

    def train(self, methods: Iterable[Method]) -> None:
        for method in methods:
            key, pool = method.weights_key, self._plan.source_pool
            if method.training and pool and key not in self._training and not self.workdir.find_trained(key):
                job = Job(
                    TRAINING,
                    name_training(method),
                    "train",
                    (method, pool, self._plan.builder.seen(method)),
                    lambda _: None,
                    [method],
                    [pool],
                )
                self._training[key] = job
                self.add(job)

    def add(self, job: Job) -> None:
        self.train(job.methods)
        for backbone in (method.backbone for method in job.methods):
            preprocessing = backbone.training_preprocessing if job.trains else backbone.preprocessing
            job.decoding += [self._decode(pool, preprocessing) for pool in job.pools]
        self._waiting.append(job)
        if job.phase:
            self._added.append(job)

    def awaits_training(self, methods: Iterable[Method]) -> bool:
        return any(job not in self._ended for job in self._trainers(methods))

    def join_cluster(self) -> str:
        """Returns the precision that every node of someone else's cluster has natively."""
        spec, root, private = self._plan.spec, self.workdir.root, self._cluster.address is None
        url = self._cluster.join(f"cdfsl-bench sweep {spec.name}")
        self._books.update(ray_dashboard=url)
        if url:
            self._books.say(f"Ray dashboard: {url}" + (f" (token in {token_file(root)})" if private else ""))
        from cdfsl_bench.sweep.running.nodes import survey_nodes

        sets = [*spec.targets, *([spec.source.data] if spec.source else [])]
        paths = [each.data for each in sets if Path(each.data).is_absolute()]
        self._nodes = survey_nodes(root, paths, spec.resources, self._books.say, private=private)
        used = [node for node in self._nodes if node.gpus] or self._nodes
        return "bf16" if all(node.precision == "bf16" for node in used) else "fp32"

    def start(self) -> "Pool":
        """Start or join Ray, unless that is done."""
        if self._nodes is None:
            self.join_cluster()
        if self._pool is None:
            from cdfsl_bench.sweep.running.pool import Pool

            spec, studies = self._plan.spec, len(self._plan.studies)
            fits = studies if spec.search and spec.search.sampler == "gradient" else 0
            self._pool = Pool(
                spec, self.workdir, place(spec.resources, self._nodes or [], len(self._training), fits)
            )
        return self._pool

    def poll(self) -> None:
        """Send out what is ready, and wait briefly for something to end."""
        pool = self.start()
        self._books.heartbeat()
        due = [job for job in self._waiting if job.trains or not self.awaits_training(job.methods)]
        for job in list(due):
            if failed := [
                each.name for each in self._trainers(job.methods) if each.name in self._books.failures
            ]:
                due.remove(job)
                self._waiting.remove(job)
                self._ended.add(job)
                if job.on_failure:
                    job.on_failure(f"{failed[0]} failed: {self._books.failures[failed[0]]}")
        decoded, decoding = wait(self._decoding.values(), timeout=0)
        for future in decoded:
            future.result()
        due.sort(key=lambda job: not job.trains)
        for job in pool.send(due, lambda job: decoded.issuperset(job.decoding)):
            self._waiting.remove(job)
        for job, reply in pool.collect(0.05 if decoding else 0.5):
            self._settle(job, reply)
        self._show(len(decoded))

    def finish(self, phase: str | None = None) -> None:
        """Wait for one phase's jobs, or for all."""
        while any(job not in self._ended and phase in (None, job.phase) for job in self._added):
            self.poll()

    def _trainers(self, methods: Iterable[Method]) -> list[Job]:
        return [self._training[each.weights_key] for each in methods if each.weights_key in self._training]

    def _decode(self, pool: ImageSet, preprocessing: Preprocessing) -> Future[Any]:
        """Once and here, while Ray and the workers start."""
        key = pool.key, preprocessing.key
        if key not in self._decoding:
            self._decoding[key] = self._decoder.submit(load_pixels, pool, preprocessing, self.workdir.cache)
        return self._decoding[key]

    def _settle(self, job: Job, reply: "Reply") -> None:
        if reply.worker_lost and job.losses < RETRIES:
            job.losses += 1
            self._books.say(f"the worker of {job.name} was lost, so it runs again")
            if job not in self._waiting:
                self._waiting.insert(0, job)
            return
        if job in self._waiting:
            self._waiting.remove(job)
        if job.phase:
            self._ended.add(job)
        if reply.error is None:
            job.on_done(reply)
        elif job.on_failure:
            job.on_failure(reply.error)
        else:
            self._books.failures[job.name] = reply.error
            self._books.say(f"{job.name} failed: {reply.error}")

    def _show(self, decoded: int) -> None:
        self._books.show("decoding", decoded, len(self._decoding))
        counts: dict[str, tuple[int, int]] = {}
        for job in self._added:
            method = job.methods[0]
            size = method.training.count_steps(len(job.pools[0])) if job.trains and method.training else 1
            done = size * (job in self._ended)
            if job.trains and not done:
                with suppress(FileNotFoundError, ValueError):
                    done = int(self.workdir.steps_file(method.weights_key).read_text())
            before = counts.get(job.phase, (0, 0))
            counts[job.phase] = before[0] + done, before[1] + size
        for phase, (done, total) in counts.items():
            self._books.show(phase, done, total)

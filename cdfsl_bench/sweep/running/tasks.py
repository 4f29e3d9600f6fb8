"""What a worker can do. It returns values and writes only files; the store is the driver's."""

import time
from collections.abc import Sequence
from urllib.parse import quote

import numpy as np
from ray.util import metrics

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.encoder.devices import computation_fault
from cdfsl_bench.encoder.hardware import describe_environment, pick_budget, pick_device, prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.records.method import Method, Readout
from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.records.result import Artifact, Result
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.sweep.planning.selection import SearchPool
from cdfsl_bench.sweep.running.placement import Share
from cdfsl_bench.sweep.searching.scorer import Scorer
from cdfsl_bench.sweep.searching.trial import TrialWork
from cdfsl_bench.training.job import train


class Tasks:
    """Models and activations stay from one job to the next."""

    def __init__(self, sweep: str, workdir: Workdir, share: Share, memory_gb: float | None) -> None:
        prepare_process(max(1, int(share.cpus)))
        # Work that was given no GPU still sees them all.
        self.device, self.workdir = pick_device("cuda" if share.gpus else "cpu"), workdir
        memory_gb = pick_budget(self.device, share.gpus) if memory_gb is None else memory_gb
        self.evaluator = Evaluator(
            workdir, self.device, memory_gb, lambda images: self._count("images", images)
        )
        self.scorer = Scorer(self.evaluator)
        self._tuner: Tuner | None = None
        # Ray's tags take ASCII only.
        self._tags = {"sweep": quote(sweep, safe=" ")}
        self._counters, self._gauges = {}, {}
        for what in ("images", "episodes"):
            self._counters[what] = metrics.Counter(f"cdfsl_{what}", f"{what} done", ("sweep",))
            self._gauges[what] = metrics.Gauge(
                f"cdfsl_{what}_per_second", f"{what} a second in this worker's last trial", ("sweep",)
            )

    def device_is_spoiled(self) -> bool:
        """After some CUDA errors, every later call in the process fails too."""
        return computation_fault(self.device) is not None

    def train(self, method: Method, pool: ImageSet, seen: Seen) -> None:
        assert method.training is not None
        batch_size, file = method.training.batch_size, self.workdir.steps_file(method.weights_key)
        file.parent.mkdir(exist_ok=True)
        written = 0.0

        def on_step(steps: int, _total: int) -> None:
            nonlocal written
            self._count("images", min(batch_size, len(pool)))
            if time.monotonic() - written > 1:
                written = time.monotonic()
                file.write_text(str(steps))

        self.evaluator.activations.clear()
        train(method, pool, seen, self.workdir, self.device, on_step)
        file.unlink(missing_ok=True)

    def trial(self, work: TrialWork, pools: Sequence[SearchPool]) -> dict[str, object]:
        """The trial's columns in the store."""
        started, before = time.perf_counter(), self.scorer.episodes
        columns: dict[str, object] = {}
        if work.to_fit:
            work, columns["fitted"], columns["curve"] = self.scorer.fit(work, pools)
        score, early = self.scorer.score(work, pools)
        done = {"episodes": self.scorer.episodes - before}
        done["images"] = len(work.methods) * sum(len(pool.images) for pool in pools)
        self._count("episodes", done["episodes"])
        for what, number in done.items() if score is not None else ():
            self._gauges[what].set(number / (time.perf_counter() - started), self._tags)
        return columns | {"score": score, "early_score": early}

    def evaluate(self, pool: ImageSet, pairs: Sequence[tuple[Method, Protocol]]) -> list[Result]:
        self._count("episodes", sum(protocol.episodes for _, protocol in pairs))
        parts = {part for method, _ in pairs for part in method.parts}
        return [self.evaluator.evaluate(method, pool, protocol, parts) for method, protocol in pairs]

    def finetune(
        self, method: Method, pool: ImageSet, protocol: Protocol, first: int, last: int
    ) -> tuple[np.ndarray, dict[str, str]]:
        if self._tuner is None or self._tuner.method != method:
            self._tuner = None  # Its memory is free before the next one needs any.
            self.evaluator.activations.clear()
            self._tuner = Tuner(method, self.workdir, self.device)
        guesses = self._tuner.run(pool, protocol, first, last)
        self._count("episodes", last - first)
        return guesses, describe_environment(self.device)

    def overlays(self, before: Method, after: Method, pool: ImageSet) -> list[Artifact]:
        from cdfsl_bench.analysis.overlays import sweep_overlays

        return sweep_overlays(self.evaluator, before, after, pool, pool.name)

    def faithfulness(
        self, method: Method, rollout: Readout, pool: ImageSet, sampling: Sampling, name: str
    ) -> list[Artifact]:
        from cdfsl_bench.analysis.faithfulness import report_faithfulness

        return [report_faithfulness(self.evaluator, method, rollout, pool, sampling, sampling.episodes, name)]

    def _count(self, what: str, number: int) -> None:
        if number:
            self._counters[what].inc(number, self._tags)

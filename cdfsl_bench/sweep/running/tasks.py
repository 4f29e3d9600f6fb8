"""What a worker can do. It returns values and writes only files; the store is the driver's."""

import time
from collections.abc import Sequence

import numpy as np
import ray
import torch
from ray.util import metrics

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.encoder.hardware import describe_environment, prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import finetune_episodes
from cdfsl_bench.records.method import Method, Readout
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Artifact, Result
from cdfsl_bench.sweep.planning.selection import SearchPool
from cdfsl_bench.sweep.searching.scorer import Scorer
from cdfsl_bench.sweep.searching.trial import TrialWork
from cdfsl_bench.training.job import train


class Tasks:
    """Models and activations stay from one job to the next."""

    def __init__(self, sweep: str, workdir: Workdir, cpus: float, memory_gb: float) -> None:
        prepare_process(max(1, int(cpus)))
        # Work that was given no GPU still sees them all.
        self.device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
        self.workdir = workdir
        self.evaluator = Evaluator(
            workdir, self.device, memory_gb, lambda images: self._count("images", images)
        )
        self.scorer = Scorer(self.evaluator)
        self._tags = {"sweep": sweep}
        self._counters, self._gauges = {}, {}
        for what in ("images", "episodes"):
            self._counters[what] = metrics.Counter(f"cdfsl_{what}", f"{what} done", ("sweep",))
            self._gauges[what] = metrics.Gauge(
                f"cdfsl_{what}_per_second", f"{what} a second in this worker's last trial", ("sweep",)
            )

    def train(self, method: Method, pool: ImageSet) -> None:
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

        train(method, pool, self.workdir, self.device, on_step)
        file.unlink(missing_ok=True)

    def trial(self, work: TrialWork, pools: Sequence[SearchPool]) -> dict[str, object]:
        """The trial's columns in the store."""
        started, before = time.perf_counter(), self.scorer.episodes
        score, early = self.scorer.score(work, pools)
        done = {"episodes": self.scorer.episodes - before}
        done["images"] = len(work.methods) * sum(len(pool.images) for pool in pools)
        self._count("episodes", done["episodes"])
        for what, number in done.items() if score is not None else ():
            self._gauges[what].set(number / (time.perf_counter() - started), self._tags)
        return {"score": score, "early_score": early}

    def evaluate(self, pool: ImageSet, pairs: Sequence[tuple[Method, Protocol]]) -> list[Result]:
        self._count("episodes", sum(protocol.episodes for _, protocol in pairs))
        return [self.evaluator.evaluate(method, pool, protocol) for method, protocol in pairs]

    def finetune(
        self, method: Method, pool: ImageSet, protocol: Protocol, first: int, last: int
    ) -> tuple[np.ndarray, dict[str, str]]:
        correct = finetune_episodes(method, pool, protocol, first, last, self.workdir, self.device)
        self._count("episodes", last - first)
        return correct, describe_environment(self.device)

    def overlays(self, before: Method, after: Method, pool: ImageSet) -> list[Artifact]:
        from cdfsl_bench.analysis.overlays import sweep_overlays

        return sweep_overlays(self.evaluator, before, after, pool, pool.name)

    def faithfulness(
        self, method: Method, rollout: Readout, pool: ImageSet, protocol: Protocol, name: str
    ) -> list[Artifact]:
        from cdfsl_bench.analysis.faithfulness import report_faithfulness

        return [report_faithfulness(self.evaluator, method, rollout, pool, protocol, protocol.episodes, name)]

    def _count(self, what: str, number: int) -> None:
        if number:
            self._counters[what].inc(number, self._tags)

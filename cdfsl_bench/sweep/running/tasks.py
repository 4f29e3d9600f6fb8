"""What a worker can do. It returns values and writes only files; the store is the driver's."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote

from ray.util import metrics

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.encoder.devices import computation_fault
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import (
    DTYPES,
    pick_budget,
    pick_device,
    prepare_process,
)
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.records.method import Method, Readout
from cdfsl_bench.records.protocol import Protocol, Sampling
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.sweep.planning.checks import EpochCheck
from cdfsl_bench.sweep.planning.selection import SearchPool
from cdfsl_bench.sweep.planning.trial import TrialWork
from cdfsl_bench.sweep.running.placement import Share
from cdfsl_bench.sweep.running.scorer import Scorer
from cdfsl_bench.training.job import train_epochs
from cdfsl_bench.weights.checkpoint import Weights


class Step(NamedTuple):
    # For the driver.
    value: Any
    # For Tune's callbacks.
    figures: dict[str, float]
    done: bool = True


class Tasks:
    """Models and activations outlast a job. `on_progress` hears of all work, and of the steps trained."""

    def __init__(
        self,
        sweep: str,
        workdir: Workdir,
        share: Share,
        memory_gb: float | None,
        on_progress: Callable[[int | None], None],
    ) -> None:
        prepare_process(max(1, int(share.cpus)))
        # Work that was given no GPU still sees them all.
        self.device, self.workdir = pick_device("cuda" if share.gpus else "cpu"), workdir
        memory_gb = pick_budget(self.device, share.gpus) if memory_gb is None else memory_gb
        self.evaluator = Evaluator(
            workdir, self.device, memory_gb, lambda images: self._count("images", images)
        )
        self.scorer = Scorer(self.evaluator, lambda episodes: self._count("episodes", episodes))
        self._on_progress = on_progress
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

    def run(self, task: str, arguments: tuple[Any, ...]) -> Iterator[Step]:
        if task == "train":
            yield from self.train(*arguments)
        else:
            yield getattr(self, task)(*arguments)

    def train(
        self, method: Method, pool: ImageSet, seen: Seen, checks: Sequence[EpochCheck]
    ) -> Iterator[Step]:
        assert method.training is not None
        batch_size = min(method.training.batch_size, len(pool))

        def on_step(steps: int, _total: int) -> None:
            self._count("images", batch_size, steps)

        self.evaluator.activations.clear()
        measure = partial(self._measure, method, checks) if checks else None
        for history in train_epochs(method, pool, seen, self.workdir, self.device, on_step, measure):
            figures: dict[str, float] = {}
            for last in history[-1:]:
                figures = {"epoch": last.epoch, "loss": last.loss}
                figures |= {
                    f"accuracy/{each.name}": last.accuracy[each.key]
                    for each in checks
                    if each.key in last.accuracy
                }
            yield Step(history, figures, done=self.workdir.find_trained(method.weights_key) is not None)

    def _measure(self, method: Method, checks: Sequence[EpochCheck], weights: Weights) -> dict[str, float]:
        """Prototypes of the last feature at tau = 1, so that the figure depends on the training alone."""
        plain = Method(backbone=method.backbone, precision=method.precision, hook=method.hook)
        encoder = weights.build(method.backbone.image_size, method.hook)
        extractor, accuracies = Extractor(encoder, self.device, DTYPES[method.precision]), {}
        for pool in {pool.images.key: pool for check in checks for pool in check.pools}.values():
            pixels = load_pixels(pool.images, method.backbone.preprocessing, self.workdir.cache)
            features = partial(extractor.features, pixels, advance=self.evaluator.advance)
            accuracies[pool.images.key] = self.scorer.accuracy(plain, features, pool.images, pool.samplings)
        return {check.key: fmean(accuracies[pool.images.key] for pool in check.pools) for check in checks}

    def trial(self, work: TrialWork, pools: Sequence[SearchPool]) -> Step:
        """Its value is the trial's columns in the store."""
        started, before = time.perf_counter(), self.scorer.episodes
        columns: dict[str, object] = {}
        if work.to_fit:
            work, columns["fitted"], columns["curve"] = self.scorer.fit(work, pools)
        score, early = self.scorer.score(work, pools)
        done = {"episodes": self.scorer.episodes - before}
        done["images"] = len(work.methods) * sum(len(pool.images) for pool in pools)
        for what, number in done.items() if score is not None else ():
            self._gauges[what].set(number / (time.perf_counter() - started), self._tags)
        scores = {"score": score, "early_score": early}
        return Step(columns | scores, {name: each for name, each in scores.items() if each is not None})

    def evaluate(self, cut_from: ImageSet, cells: Sequence[tuple[Method, ImageSet, Protocol]]) -> Step:
        parts = {part for method, _, _ in cells for part in method.parts}
        advance = partial(self._count, "episodes")
        return Step([self.evaluator.evaluate(*cell, parts, advance, cut_from) for cell in cells], {})

    def finetune(self, method: Method, pool: ImageSet, protocol: Protocol, first: int, last: int) -> Step:
        if self._tuner is None or self._tuner.method != method:
            self._tuner = None  # Its memory is free before the next one needs any.
            self.evaluator.activations.clear()
            self._tuner = Tuner(method, self.workdir, self.device)
        tuned = self._tuner.timed_run(pool, protocol, first, last, self.evaluator.advance)
        self._count("episodes", last - first)
        return Step(tuned, {})

    def overlays(self, before: Method, after: Method, pool: ImageSet) -> Step:
        from cdfsl_bench.analysis.overlays import sweep_overlays

        return Step(sweep_overlays(self.evaluator, before, after, pool, pool.name), {})

    def faithfulness(
        self, method: Method, rollout: Readout, pool: ImageSet, sampling: Sampling, name: str
    ) -> Step:
        from cdfsl_bench.analysis.faithfulness import report_faithfulness

        return Step(
            [report_faithfulness(self.evaluator, method, rollout, pool, sampling, sampling.episodes, name)],
            {},
        )

    def _count(self, what: str, number: int, steps: int | None = None) -> None:
        """Whatever is counted is progress too."""
        self._on_progress(steps)
        if number:
            self._counters[what].inc(number, self._tags)

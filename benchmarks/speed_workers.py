"""Our side: one-thread worker processes that each run whole trials or training jobs, as in a sweep."""

import mmap
import multiprocessing
import re
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

import numpy as np
import torch

from benchmarks.speed_baselines import seconds_of
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.encoder.hardware import DTYPES, prepare_process
from cdfsl_bench.fewshot.episodes import draw_episodes, episodes_digest
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.scoring import correct_queries, score
from cdfsl_bench.heads import HEADS
from cdfsl_bench.records.method import Adjustment, Method, Training
from cdfsl_bench.records.options import defaults_of
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import estimate
from cdfsl_bench.sweep.running.scorer import Scorer
from cdfsl_bench.training.trainer import Trainer
from cdfsl_bench.weights.library import method_weights

MEMORY_PAGES = Path("/proc/self/statm")

_evaluator: Evaluator
_scorer: Scorer
_peak_bytes = 0


class Workers:
    """Every job below returns its seconds and a value."""

    def __init__(
        self, count: int, workdir: Workdir, device: torch.device, memory_gb: float, stack: ExitStack
    ) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._processes = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _start, (workdir, device, memory_gb)))
            for _ in range(count)
        ]

    def __len__(self) -> int:
        return len(self._processes)

    def each(self, job: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> tuple[float, list[Any]]:
        """Run one job on every worker at once. Returns the seconds from one job's end to the next, and the values."""
        running = [process.submit(job, *own) for process, own in zip(self._processes, arguments, strict=True)]
        seconds, values = zip(*(future.result() for future in running), strict=True)
        return harmonic_mean(seconds) / len(self), list(values)

    def all(self, job: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
        seconds, values = self.each(job, [arguments] * len(self))
        return seconds, values[0]


def _start(workdir: Workdir, device: torch.device, memory_gb: float) -> None:
    global _evaluator, _scorer
    prepare_process(1)
    _evaluator = Evaluator(workdir, device, memory_gb, _note_memory)
    _scorer = Scorer(_evaluator)


def _note_memory(images: int) -> None:
    """After every batch. The system's own peak would count mapped files, and the loading of the weights."""
    global _peak_bytes
    if MEMORY_PAGES.exists():
        _, resident, mapped, *_ = map(int, MEMORY_PAGES.read_text().split())
        _peak_bytes = max(_peak_bytes, (resident - mapped) * mmap.PAGESIZE)


def trial(
    method: Method, pool: ImageSet, sampling: Sampling | None, keep: Collection[int] = ()
) -> tuple[float, np.ndarray]:
    _evaluator.outputs.clear()  # A setting that is timed twice is computed twice.
    start = time.perf_counter()
    features = _evaluator.features(method, pool, keep=keep, on_disk=False)
    if sampling:
        _scorer.accuracy(method, lambda _: features, pool, [sampling])
    on_host = features.cpu().numpy()
    return time.perf_counter() - start, on_host


def episodes(head: str, features: np.ndarray, labels: np.ndarray, sampling: Sampling) -> tuple[float, float]:
    """Drawing is timed too."""
    points, start = torch.tensor(features, device=_evaluator.device), time.perf_counter()
    accuracy = 100 * correct_queries(points, draw_episodes(labels, sampling), HEADS[head]).mean()
    return time.perf_counter() - start, float(accuracy)


def matrix_product(side: int, precision: str) -> tuple[float, None]:
    """The fastest of five."""
    matrix = torch.randn(side, side).to(_evaluator.device, DTYPES[precision])
    return min(seconds_of(lambda: matrix @ matrix.T) for _ in range(5)), None


def training_step(method: Method, pixels: np.ndarray, labels: np.ndarray) -> tuple[float, None]:
    """The mean of five steps, in four of which each block is abandoned: p is exactly 0.8."""
    device = _evaluator.device
    vit = method_weights(method, _evaluator.workdir).build(method.backbone.image_size).to(device)
    trainer = Trainer(
        vit,
        int(labels.max()) + 1,
        Training(source="digits", pool="", **defaults_of("training") | {"batch_size": len(labels)}),
        method.precision,
    )
    images, answers = torch.tensor(pixels, device=device).float(), torch.tensor(labels, device=device)
    draws = [
        Adjustment(tau={block: 0 for block in range(vit.depth) if block % 5 != step}) for step in range(5)
    ]
    trainer.step(images[: trainer.chunks.size], answers[: trainer.chunks.size], draws[0])
    return seconds_of(lambda: [trainer.step(images, answers, draw) for draw in draws]) / len(draws), None


def peak_memory() -> tuple[float, int]:
    """In bytes, on the device that computes; 0 where it cannot be read."""
    return 1, torch.cuda.max_memory_allocated() if _evaluator.device.type == "cuda" else _peak_bytes


def in_new_process(job: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments).result()


def peak_of_scoring(pool: ImageSet, episodes: int) -> int:
    """In bytes, for the whole process: all that a result needs once its features are there."""
    sampling = Sampling(episodes=episodes)
    estimate(score(torch.randn(len(pool), 384), pool, sampling, HEADS["prototype"])[0])
    episodes_digest(pool, sampling)
    return highest_memory()


def highest_memory() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

"""What runs on Ray workers. They return values and write only files; the store is the driver's."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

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
from cdfsl_bench.sweep.searching.scorer import Scorer, TrialWork
from cdfsl_bench.training.job import train
from cdfsl_bench.weights.library import checkpoint_key


@dataclass(frozen=True)
class Setting:
    """What every piece of work needs to know about its sweep and its share of a node."""

    sweep: str
    workdir: Workdir
    cpus: float
    memory_gb: float

    def device(self) -> torch.device:
        prepare_process(max(1, int(self.cpus)))
        # Work that was given no GPU still sees them all.
        return torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")

    def evaluator(self) -> Evaluator:
        return Evaluator(
            self.workdir, self.device(), self.memory_gb, lambda images: self.count("images", images)
        )

    def count(self, what: str, number: int) -> None:
        if number:
            _counter(what).inc(number, {"sweep": self.sweep})

    def report_speed(self, what: str, number: int, seconds: float) -> None:
        _gauge(what).set(number / max(seconds, 1e-9), {"sweep": self.sweep})


@cache
def _counter(what: str) -> metrics.Counter:
    return metrics.Counter(f"cdfsl_{what}", f"{what} done", ("sweep",))


@cache
def _gauge(what: str) -> metrics.Gauge:
    return metrics.Gauge(
        f"cdfsl_{what}_per_second", f"{what} a second in this worker's last trial", ("sweep",)
    )


def steps_file(workdir: Workdir, method: Method) -> Path:
    """Where a training job says how many steps it has done."""
    return workdir.root / "progress" / checkpoint_key(method)


def train_checkpoint(setting: Setting, method: Method, pool: ImageSet) -> None:
    assert method.training is not None
    batch_size, file = method.training.batch_size, steps_file(setting.workdir, method)
    file.parent.mkdir(exist_ok=True)
    written = 0.0

    def on_step(steps: int) -> None:
        nonlocal written
        setting.count("images", min(batch_size, len(pool)))
        if time.monotonic() - written > 1:
            written = time.monotonic()
            file.write_text(str(steps))

    train(method, pool, setting.workdir, setting.device(), on_step)
    file.unlink(missing_ok=True)


def evaluate_cells(
    setting: Setting, pool: ImageSet, pairs: Sequence[tuple[Method, Protocol]]
) -> list[Result]:
    evaluator = setting.evaluator()
    setting.count("episodes", sum(protocol.episodes for _, protocol in pairs))
    return [evaluator.evaluate(method, pool, protocol) for method, protocol in pairs]


def finetune_chunk(
    setting: Setting, method: Method, pool: ImageSet, protocol: Protocol, first: int, last: int
) -> tuple[np.ndarray, dict[str, str]]:
    device = setting.device()
    correct = finetune_episodes(method, pool, protocol, first, last, setting.workdir, device)
    setting.count("episodes", last - first)
    return correct, describe_environment(device)


def score_finalist(setting: Setting, work: TrialWork, pools: Sequence[SearchPool]) -> float | None:
    return Scorer(setting.evaluator()).score(work, pools)[0]


def draw_overlays(setting: Setting, before: Method, after: Method, pool: ImageSet) -> list[Artifact]:
    from cdfsl_bench.analysis.overlays import sweep_overlays

    return sweep_overlays(setting.evaluator(), before, after, pool, pool.name)


def measure_faithfulness(
    setting: Setting, method: Method, rollout: Readout, pool: ImageSet, protocol: Protocol, name: str
) -> list[Artifact]:
    from cdfsl_bench.analysis.faithfulness import report_faithfulness

    return [
        report_faithfulness(setting.evaluator(), method, rollout, pool, protocol, protocol.episodes, name)
    ]

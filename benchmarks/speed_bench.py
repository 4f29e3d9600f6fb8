"""The images, workers and timings that rows of the speed table share. Each is measured once, on first use."""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from benchmarks import speed_baselines as baselines
from benchmarks import speed_workers as jobs
from benchmarks.speed_baselines import Timm, seconds_of
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels, open_data
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.hardware import native_precision
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.method import Adjustment, Method, Readout
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.identity import resolve_backbone
from cdfsl_bench.weights.library import initial_weights

MODEL = "facebook/dinov2-small"
SIZE, DEPTH, IMAGES = 224, 12, 1000
SAMPLING = Sampling(episodes=2000)
KEPT = (9, 10, 11)
# Room for the inputs of these three blocks but not of a fourth, so that trials have to evict.
MEMORY_GB = {"bf16": 0.7, "fp32": 1.4}


class Bench:
    def __init__(
        self, scratch: Path, device: torch.device, cores: int, random_weights: bool, stack: ExitStack
    ) -> None:
        self.scratch, self.device, self.random_weights = scratch, device, random_weights
        self.workdir = Workdir(scratch / "work")
        precision = native_precision(device)
        self.bf16, self.memory_gb = precision == "bf16", MEMORY_GB[precision]
        self.workers = jobs.Workers(
            cores if device.type == "cpu" else 1, self.workdir, device, self.memory_gb, stack
        )
        self.timed_images = 48 if device.type == "cpu" else IMAGES
        samples = os.environ.get("CDFSL_SAMPLE_DATA")
        self.data = str(Path(samples, "eurosat.zip")) if samples else "digits"
        images = open_data(Data(data=self.data), self.workdir)
        self.pool = images.subset(cap(images, IMAGES // 10, seed=0))
        self.every_tenth = np.arange(0, len(self.pool), 10)
        self.tenth = self.pool.subset(self.every_tenth)
        checkpoint = None
        if random_weights:
            checkpoint = scratch / "random.safetensors"
            Weights.random(Architecture.from_timm("vit_small_patch14_dinov2")).save(checkpoint)
        backbone = resolve_backbone(MODEL, checkpoint and str(checkpoint), SIZE, self.workdir)
        self.method = Method(backbone=backbone, precision=precision)
        self.decode_seconds = seconds_of(lambda: self.pixels(self.pool))

    def pixels(self, pool: ImageSet) -> np.ndarray:
        return load_pixels(pool, Preprocessing(size=SIZE), self.workdir.cache)

    def searching(self, first_block: int, tau: float = 0.5) -> Method:
        """No temperature is 0, which would save work."""
        return self.method.replace(adjustment=Adjustment(tau=dict.fromkeys(range(first_block, DEPTH), tau)))

    def timm(self, *, explicit: bool = False) -> Timm:
        return Timm(initial_weights(self.method.backbone, self.workdir), SIZE, self.device, explicit=explicit)

    @cached_property
    def files(self) -> list[Path]:
        files = [self.scratch / f"{index}{Path(name).suffix}" for index, name in enumerate(self.pool.paths)]
        with self.pool.origin.open(self.workdir.cache) as tree:
            for file, name in zip(files, self.pool.paths, strict=True):
                file.write_bytes(tree.read(name))
        return files

    @cached_property
    def usual_rate(self) -> tuple[float, int]:
        return self.timm(explicit=True).best_rate(self.files[: self.timed_images])

    @cached_property
    def loop_seconds(self) -> float:
        """The usual way's episodes, whose cost does not depend on the features' values."""
        features, head = (
            torch.randn(len(self.pool), 384, device=self.device),
            baselines.nearest_mean(SAMPLING.ways),
        )
        return seconds_of(lambda: baselines.loop_over_episodes(head, features, self.pool.labels, SAMPLING))

    @property
    def usual_seconds(self) -> float:
        return len(self.pool) / self.usual_rate[0] + self.loop_seconds

    @cached_property
    def small_trial(self) -> tuple[float, float]:
        """On a tenth of the images, in turns: the seconds without and with rollout."""
        plain = self.searching(0)
        pooled = plain.replace(readout=Readout(weight=0.5, discard_ratio=0.5))
        sampling = SAMPLING.replace(queries=5)
        self.workers.all(jobs.trial, plain, self.tenth.subset(np.arange(8)), None)
        self.pixels(self.tenth)
        runs = [self.workers.all(jobs.trial, each, self.tenth, sampling) for each in (plain, pooled, plain)]
        return (runs[0][0] + runs[2][0]) / 2, runs[1][0]

    @cached_property
    def first_peak(self) -> int:
        """A worker's memory with its model warm and nothing kept."""
        _ = self.small_trial
        return self.workers.all(jobs.peak_memory)[1]

    @cached_property
    def full_trial(self) -> float:
        _ = self.first_peak
        return self.workers.all(jobs.trial, self.searching(0), self.pool, SAMPLING)[0]

    @cached_property
    def filled(self) -> tuple[float, np.ndarray]:
        """The untouched backbone's pass, which keeps the last blocks' inputs: its seconds and features."""
        _ = self.first_peak
        return self.workers.all(jobs.trial, self.method, self.pool, SAMPLING, KEPT)

    def later_trial(self, method: Method) -> tuple[float, np.ndarray]:
        _ = self.filled
        return self.workers.all(jobs.trial, method, self.pool, SAMPLING, KEPT)

    @cached_property
    def last_three(self) -> tuple[float, np.ndarray]:
        return self.later_trial(self.searching(DEPTH - 3))

    @cached_property
    def in_fp32(self) -> tuple[float, np.ndarray]:
        """Images a second and features. The workers share the pool between them."""
        method, parts = (
            self.method.replace(precision="fp32"),
            np.array_split(range(len(self.pool)), len(self.workers)),
        )
        self.workers.all(jobs.trial, method, self.tenth.subset(np.arange(8)), None)
        pools = [self.pool.subset(part) for part in parts]
        for pool in pools:
            self.pixels(pool)
        seconds, features = self.workers.each(jobs.trial, [(method, pool, None) for pool in pools])
        return len(self.pool) / len(pools) / seconds, np.concatenate(features)

"""The rows of the speed table, each with its target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from statistics import median

import numpy as np
import torch

from benchmarks import speed_baselines as baselines
from benchmarks import speed_names
from benchmarks import speed_workers as jobs
from benchmarks.speed_baselines import Timm, seconds_of
from benchmarks.speed_bench import DEPTH, MODEL, SAMPLING, Bench
from benchmarks.speed_feeding import feeding_seconds
from benchmarks.speed_heads import head_costs
from benchmarks.speed_lora import lora_seconds
from benchmarks.sweep_overhead import time_empty_trials, time_start, time_sweep
from cdfsl_bench.encoder.speedups import has_onednn
from cdfsl_bench.weights.identity import resolve_backbone
from cdfsl_bench.weights.library import initial_weights

SEARCH_SIZE = 112
TRAINING_BATCH = 32


@dataclass(frozen=True)
class Row:
    work: str
    detail: str
    value: float | None = None  # None where it could not be measured
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None
    # The target assumes that we compute in bf16 and the other side in fp32.
    needs_bf16: bool = False

    @property
    def missed(self) -> bool:
        if self.value is None:
            return False
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


def _against_usual(bench: Bench, work: str, seconds: float, at_least: float | None) -> Row:
    usual = bench.usual_seconds
    detail = f"{seconds:.3g} s; the usual way {usual:.3g} s"
    return Row(work, detail, usual / seconds, at_least=at_least, needs_bf16=True)


def all_blocks(bench: Bench) -> Iterator[Row]:
    yield _against_usual(bench, "a trial over all blocks", bench.full_trial, 5)
    if not bench.bf16:
        yield Row("the same by timm under bf16 autocast", "needs native bf16")
        return
    rate, size = bench.timm().best_rate(bench.files[: bench.timed_images], bf16=True)
    seconds = len(bench.pool) / rate + bench.loop_seconds
    yield _against_usual(bench, f"the same by timm under bf16 autocast, batch {size}", seconds, None)


def extraction(bench: Bench) -> Iterator[Row]:
    sides = (1024, 2048) if bench.device.type == "cpu" else (4096, 8192)
    ceiling = max(
        2 * side**3 / bench.workers.all(jobs.matrix_product, side, bench.method.precision)[0]
        for side in sides
    )
    tokens, dim, patch = 257, 384, 14
    # The last block runs for one token only, and so is not counted.
    flops = 2 * (tokens - 1) * 3 * patch**2 * dim + (DEPTH - 1) * (24 * tokens * dim**2 + 4 * tokens**2 * dim)
    rate = len(bench.pool) / bench.full_trial
    detail = f"{rate:.1f} images/s; {ceiling / 1e9:.0f} GFLOP/s would allow {ceiling / flops:.1f}"
    yield Row(
        "feature extraction, of the matrix-multiply ceiling", detail, 100 * rate * flops / ceiling, "%", 70
    )


def feeding(bench: Bench) -> Iterator[Row]:
    ours, plain = feeding_seconds(bench.pixels(bench.pool), bench.device)
    detail = f"{len(bench.pool) / ours:,.0f} images/s; the plain copy {len(bench.pool) / plain:,.0f}"
    work = "a pass with a network that costs nothing, of a plain copy of its bytes"
    yield Row(work, detail, 100 * plain / ours, "%", at_least=60)


def rollout(bench: Bench) -> Iterator[Row]:
    plain, pooled = bench.small_trial
    detail = f"{pooled:.3g} s; without {plain:.3g} s ({len(bench.tenth)} images)"
    yield Row("an all-blocks trial with the rollout read-out", detail, pooled / plain, at_most=1.35)


def last_block(bench: Bench) -> Iterator[Row]:
    seconds = median(
        bench.later_trial(bench.searching(DEPTH - 1, tau))[0] for tau in (0.3, 0.6, 0.9, 1.2, 1.5)
    )
    yield _against_usual(bench, "a trial over the last block", seconds, 400)


def last_three(bench: Bench) -> Iterator[Row]:
    yield _against_usual(bench, "a trial over the last 3 blocks", bench.last_three[0], 20)


def scaling(bench: Bench) -> Iterator[Row]:
    few, many = bench.small_trial[0], bench.full_trial
    detail = f"{many:.3g} s for {len(bench.pool):,}; {few:.3g} s for {len(bench.tenth)}"
    yield Row("10 × the images", detail, many / few, at_most=11)
    _ = bench.last_three
    first, last = bench.first_peak / 1e9, bench.workers.all(jobs.peak_memory)[1] / 1e9
    detail = f"{last:.2f} GB at its peak; {first:.2f} GB with {len(bench.tenth)} images and nothing kept"
    yield Row(
        "a worker's growth in memory", detail, last - first if first else None, "GB", at_most=bench.memory_gb
    )
    few, many = (_episode_seconds(bench, "prototype", count) for count in (20_000, 200_000))
    yield Row(
        "10 × the episodes", f"{many:.3g} s for 200,000; {few:.3g} s for 20,000", many / few, at_most=11
    )


def cache(bench: Bench) -> Iterator[Row]:
    reused = bench.last_three[1][bench.every_tenth]
    fresh = bench.workers.all(jobs.trial, bench.searching(DEPTH - 3), bench.tenth, None)[1]
    apart = np.linalg.norm(reused - fresh, axis=1) / np.linalg.norm(fresh, axis=1)
    detail = f"the largest relative distance in {len(fresh)} images"
    # One step of bf16 is 1/128.
    yield Row(
        "features from kept activations, against fresh ones",
        detail,
        100 * float(apart.max()),
        "%",
        at_most=0.8,
    )


def _episode_seconds(bench: Bench, head: str, count: int) -> float:
    # The cost does not depend on the features' values, so `lda` gets noise as wide as `multi-block`.
    wide = np.random.default_rng(0).random((len(bench.pool), 5 * 384), np.float32)
    arguments = (
        head,
        wide if head == "lda" else bench.filled[1],
        bench.pool.labels,
        SAMPLING.replace(episodes=count),
    )
    return min(bench.workers.all(jobs.episodes, *arguments)[0] for _ in range(3))


def _against_easyfsl(bench: Bench, head: str, ours: int, theirs: int, at_least: float) -> Row:
    if not find_spec("easyfsl"):
        return Row(f"`{head}` episodes", "easyfsl is not installed", at_least=at_least)
    features, classify = torch.tensor(bench.filled[1], device=bench.device), baselines.easyfsl_head(head)
    sampling, cores, times = SAMPLING.replace(episodes=theirs), torch.get_num_threads(), []
    # Its tensors are so small that one thread may be the faster.
    for threads in (1, cores, 1, cores):
        torch.set_num_threads(threads)
        times.append(
            seconds_of(lambda: baselines.loop_over_episodes(classify, features, bench.pool.labels, sampling))
        )
    rate, their_rate = ours / _episode_seconds(bench, head, ours), theirs / min(times)
    detail = f"{rate:,.0f} a second; easyfsl {their_rate:,.0f}"
    return Row(f"`{head}` episodes, sampling included", detail, rate / their_rate, at_least=at_least)


def prototype(bench: Bench) -> Iterator[Row]:
    yield _against_easyfsl(bench, "prototype", 10_000, 1000, 50)


def lda(bench: Bench) -> Iterator[Row]:
    row = _against_easyfsl(bench, "lda", 10_000, 1000, 5)
    yield replace(row, work="`lda` episodes on `multi-block`, against prototypes on CLS")


def heads(bench: Bench) -> Iterator[Row]:
    for name, (narrow, wide, same) in head_costs(bench.device):
        detail = f"{wide:.3g} s; on `last` {narrow:.3g} s; {same:.2f}% of its labels are the plain formula's"
        yield Row(f"`{name}` on `multi-block`", detail, wide / narrow, at_most=2)


def lora(bench: Bench) -> Iterator[Row]:
    backbone = resolve_backbone(MODEL, bench.method.backbone.checkpoint, SEARCH_SIZE, bench.workdir)
    for shots in (1, 5):
        ours, theirs = lora_seconds(
            bench.method.replace(backbone=backbone), bench.pool, shots, bench.workdir, bench.device
        )
        detail = f"{ours:.3g} s an episode; a plain fp32 loop {theirs:.3g} s"
        yield Row(f"{shots}-shot LoRA episodes at {SEARCH_SIZE} pixels", detail, theirs / ours, at_least=1.5)


def search(bench: Bench) -> Iterator[Row]:
    work = f"the whole search of `frozen.yaml`, in usual evaluations at {SEARCH_SIZE} pixels"
    if bench.random_weights or not _has_service():
        yield Row(work, "needs Ray and real weights", at_most=3)
        return
    from benchmarks.search_cost import time_search

    timm = Timm(
        initial_weights(bench.method.backbone, bench.workdir), SEARCH_SIZE, bench.device, explicit=True
    )
    for precision in dict.fromkeys([bench.method.precision, "fp32"]):
        seconds, images = time_search(bench.data, MODEL, precision, bench.workdir)
        usual = images / timm.best_rate(bench.files[: 4 * bench.timed_images])[0] + bench.loop_seconds
        detail = f"{seconds:.3g} s in {precision} for {images:,} images; the usual way {usual:.3g} s"
        yield Row(work, detail, seconds / usual, at_most=3)


def tim(bench: Bench) -> Iterator[Row]:
    yield _against_easyfsl(bench, "tim", 500, 20, 20)


def accuracy(bench: Bench) -> Iterator[Row]:
    work = "accuracy's distance from fp32"
    if bench.random_weights or not bench.bf16:
        yield Row(work, "needs bf16 and real weights", unit="points", at_most=0.2)
        return
    fast, exact = (
        bench.workers.all(jobs.episodes, "prototype", features, bench.pool.labels, SAMPLING)[1]
        for features in (bench.filled[1], bench.in_fp32[1])
    )
    yield Row(work, f"{fast:.2f}% in bf16; {exact:.2f}% in fp32", abs(fast - exact), "points", at_most=0.2)


def fp32(bench: Bench) -> Iterator[Row]:
    ours = bench.in_fp32[0] if bench.bf16 else len(bench.pool) / bench.full_trial
    theirs, size = bench.timm().best_rate(bench.files[: bench.timed_images])
    detail = f"{ours:.1f} images/s; timm in fp32 {theirs:.1f} at batch {size}"
    yield Row("feature extraction without bf16", detail, ours / theirs, at_least=1)


def int8(bench: Bench) -> Iterator[Row]:
    work = "feature extraction in int8"
    if not has_onednn(bench.device):
        yield Row(work, "needs an x86 processor", at_least=1.5)
        return
    method = bench.method.replace(precision="int8")
    bench.pixels(bench.tenth)
    bench.workers.all(jobs.trial, method, bench.tenth.subset(np.arange(8)), None)
    ours = len(bench.tenth) / bench.workers.all(jobs.trial, method, bench.tenth, None)[0]
    theirs, size = bench.timm().best_rate(bench.files[: bench.timed_images])
    yield Row(
        work, f"{ours:.1f} images/s; timm in fp32 {theirs:.1f} at batch {size}", ours / theirs, at_least=1.5
    )


def training(bench: Bench) -> Iterator[Row]:
    batch = np.linspace(0, len(bench.pool) - 1, TRAINING_BATCH).astype(int)
    labels = bench.pool.labels[batch]
    theirs = bench.timm().step_seconds([bench.files[index] for index in batch], labels)
    ours = bench.workers.all(jobs.training_step, bench.method, bench.pixels(bench.pool)[batch], labels)[0]
    detail = f"{ours:.3g} s; timm in fp32 {theirs:.3g} s (batch {TRAINING_BATCH})"
    yield Row("a source-training step at p = 0.8", detail, theirs / ours, at_least=4.5, needs_bf16=True)


def overhead(bench: Bench) -> Iterator[Row]:
    work = "a 100-trial sweep outside its 2-second trials"
    if not _has_service():
        yield Row(work, "Ray is not installed", unit="%", at_most=20)
        return
    timing = time_sweep()
    yield Row(
        f"{work}, from the first to the last",
        f"{timing.search:.0f} s",
        100 * timing.steady_share,
        "%",
        at_most=12,
    )
    detail = f"{timing.start:.0f} s to start, {timing.end:.0f} s to report and stop"
    yield Row("the same, of its whole wall time", detail, 100 * timing.whole_share, "%", at_most=20)


def trial_cost(bench: Bench) -> Iterator[Row]:
    work, trials = "a trial outside its work, against an empty trial of Tune's", 60
    if not _has_service():
        yield Row(work, "Ray is not installed", at_most=2)
        return
    ours, empty = time_sweep(trials, seconds=0, workers=1).search, time_empty_trials(trials)
    yield Row(
        work, f"{ours / (trials - 1):.3f} s; Tune's {empty / (trials - 1):.3f} s", ours / empty, at_most=2
    )


def two_workers(bench: Bench) -> Iterator[Row]:
    work = "2-second trials on two workers, against one"
    if not _has_service():
        yield Row(work, "Ray is not installed", at_least=1.8)
        return
    one, two = (time_sweep(20 * workers, workers=workers).search for workers in (1, 2))
    yield Row(work, f"40 in {two:.1f} s; 20 in {one:.1f} s", 2 * one / two, at_least=1.8)


def start(bench: Bench) -> Iterator[Row]:
    work = "a 3-trial sweep at 28 pixels, against importing torch, timm and Ray"
    if bench.random_weights or not _has_service():
        yield Row(work, "needs Ray and real weights", at_most=4.5)
        return
    first, again, imports = time_start(MODEL)
    yield Row(work, f"{first:.1f} s; the imports {imports:.1f} s", first / imports, at_most=4.5)
    yield Row("printing it again", f"{again:.1f} s", again / imports)


def shot_counts(bench: Bench) -> Iterator[Row]:
    _ = bench.first_peak
    passing, features = bench.workers.all(jobs.trial, bench.method, bench.pool, None)
    scoring, _ = bench.workers.all(speed_names.shot_counts, features, bench.pool)
    detail = f"{scoring:.3g} s after a pass of {passing:.3g} s"
    yield Row(
        "`names+lda` at five shot counts, 20 draws each, in passes",
        detail,
        1 + scoring / passing,
        at_most=1.2,
    )


def thousand_classes(_bench: Bench) -> Iterator[Row]:
    peak = jobs.in_new_process(speed_names.peak_of_thousand_classes)
    yield Row(
        "peak memory for 1,000 classes at 16 shots",
        "50,000 queries of 768 channels",
        peak / 1e9,
        "GB",
        at_most=4,
    )


def episode_memory(bench: Bench) -> Iterator[Row]:
    few, many = (
        jobs.in_new_process(jobs.peak_of_scoring, bench.pool, count) for count in (100_000, 1_000_000)
    )
    detail = f"{many / 1e9:.2f} GB for 1,000,000; {few / 1e9:.2f} GB for 100,000"
    yield Row("peak memory at 10 × the episodes", detail, many / few, at_most=1.5)


def _has_service() -> bool:
    return all(map(find_spec, ("ray", "optuna", "sqlalchemy")))


# In the order that they run: the last block before the last three evict its input,
# and memory is read before other work raises a worker's peak.
ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    each.__name__.replace("_", "-"): each
    for each in (
        all_blocks,
        extraction,
        feeding,
        rollout,
        last_block,
        last_three,
        scaling,
        cache,
        prototype,
        lda,
        tim,
        heads,
        lora,
        accuracy,
        fp32,
        int8,
        training,
        search,
        shot_counts,
        thousand_classes,
        episode_memory,
        overhead,
        trial_cost,
        two_workers,
        start,
    )
}

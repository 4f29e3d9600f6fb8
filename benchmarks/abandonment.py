"""Does attention abandonment raise accuracy on the targets? p = 0 against 0.8, on the same batches for each seed.

    python -m benchmarks.abandonment MINIIMAGENET TARGET...

Each epoch's scores stay in the work folder, so a stopped run resumes, and seeds can be added. Other targets need
another work folder. To use several cores, start one process for each seed, and then one with all for the tables.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import DTYPES, native_precision, pick_device, prepare_process
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.fewshot.scoring import find_head, score
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import Estimate, average, estimate
from cdfsl_bench.stats.seeds import Replicates, paired
from cdfsl_bench.store.results import pack_scores, unpack_scores
from cdfsl_bench.training.job import train_epochs
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import initial_weights

PLAIN, ABANDONING = 0.0, 0.8
SHOTS = (1, 5)
# On miniImageNet's 64 training classes, an epoch is 200 steps.
TRAINING = {"images_per_class": 100, "batch_size": 32, "backbone_lr": 2e-5}
TARGET_IMAGES_PER_CLASS, SOURCE_IMAGES_PER_CLASS = 100, 20


class Experiment:
    def __init__(self, builder: Builder, workdir: Workdir, pools: Sequence[ImageSet]) -> None:
        self.builder, self.workdir, self.pools, self.device = builder, workdir, pools, pick_device()

    def run(self, method: Method) -> None:
        """Train it, and score each epoch's weights. Epoch 0 is the untouched backbone."""
        training = method.training
        assert training is not None
        pool = self.builder.source_pool(training.source, training.images_per_class)
        if not self._file(method, 0, self.pools[-1], SHOTS[-1]).exists():
            self._score(method, 0, initial_weights(method.backbone, self.workdir))
        epoch = 0

        def on_step(done: int, steps: int) -> None:
            nonlocal epoch
            epoch = done * training.epochs // steps

        def measure(weights: Weights) -> dict[str, float]:
            self._score(method, epoch, weights)
            return {}

        seen = self.builder.seen(method)
        for *_, last in train_epochs(method, pool, seen, self.workdir, self.device, on_step, measure):
            print(
                f"p = {training.abandonment}, seed {training.seed}: epoch {last.epoch}, loss {last.loss:.3f}"
            )

    def replicates(self, methods: Sequence[Method], epoch: int, pool: ImageSet, shots: int) -> Replicates:
        return Replicates(
            {
                seed: unpack_scores(self._file(method, epoch, pool, shots).read_bytes())
                for seed, method in enumerate(methods)
            }
        )

    def _score(self, method: Method, epoch: int, weights: Weights) -> None:
        encoder = weights.build(method.backbone.image_size, None)
        extractor = Extractor(encoder, self.device, DTYPES[method.precision])
        for pool in self.pools:
            pixels = load_pixels(pool, method.backbone.preprocessing, self.workdir.cache)
            features = extractor.features(pixels, method)
            for shots in SHOTS:
                sampling = with_groups(Sampling(shots=shots), pool, "auto")
                scores, _ = score(features, pool, sampling, find_head(method.head))
                file = self._file(method, epoch, pool, shots)
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(pack_scores(scores))

    def _file(self, method: Method, epoch: int, pool: ImageSet, shots: int) -> Path:
        weights = method.weights_key if epoch else (method.backbone.key, method.precision)
        return self.workdir.root / "abandonment" / key_of(weights, epoch, pool.key, shots)


def print_table(
    experiment: Experiment, arms: dict[float, list[Method]], pools: Sequence[ImageSet], steps: Sequence[int]
) -> None:
    """The mean over these pools, after each epoch."""
    print(f"\n{', '.join(f'{pool.name} ({len(pool):,} images)' for pool in pools)}\n")
    print(f"| Steps | p = {PLAIN:g} | p = {ABANDONING:g} | Gain, 1-shot | Gain, 5-shot |")
    print("|--:|---|---|--:|--:|")
    for epoch, done in enumerate(steps):
        accuracies: dict[float, list[str]] = {p: [] for p in arms}
        gains: list[Estimate] = []
        for shots in SHOTS:
            runs = {
                p: [experiment.replicates(methods, epoch, pool, shots) for pool in pools]
                for p, methods in arms.items()
            }
            for p, on_pools in runs.items():
                accuracies[p].append(f"{np.mean([estimate(each.mean).mean for each in on_pools]):.1f}")
            gains.append(average(list(map(paired, runs[ABANDONING], runs[PLAIN]))))
        cells = [" / ".join(each) for each in accuracies.values()]
        cells += [f"{gain.mean:+.2f} ± {gain.ci_data:.2f}" if epoch else "" for gain in gains]
        print(f"| {done} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("targets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--image-size", type=int, default=80)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--workdir", type=Path, default=Path("cdfsl-runs"))
    arguments = parser.parse_args()
    prepare_process(arguments.threads)
    workdir = Workdir(arguments.workdir)
    builder = Builder(workdir, Path.cwd())
    builder.precision = native_precision(pick_device())

    def sample(images: ImageSet, per_class: int) -> ImageSet:
        return images.subset(cap(images, per_class, seed=0))

    source = Data.checked(arguments.source.resolve())
    whole = builder.open(source)
    held_out = sample(whole.subset(whole.splits == "test"), SOURCE_IMAGES_PER_CLASS)
    targets = [
        sample(builder.open(Data.checked(each.resolve())), TARGET_IMAGES_PER_CLASS)
        for each in arguments.targets
    ]
    options = TRAINING | {"source": source, "epochs": arguments.epochs, "image_size": arguments.image_size}
    arms = {
        p: [builder.build(options | {"abandonment": p, "training_seed": seed}) for seed in arguments.seeds]
        for p in (PLAIN, ABANDONING)
    }
    experiment = Experiment(builder, workdir, [*targets, held_out])
    for pair in zip(*arms.values(), strict=True):
        for method in pair:
            experiment.run(method)

    training = arms[PLAIN][0].training
    assert training is not None
    total = training.count_steps(len(builder.source_pool(source, training.images_per_class)))
    steps = [total * epoch // training.epochs for epoch in range(training.epochs + 1)]
    for pools in (targets, *([pool] for pool in experiment.pools)):
        print_table(experiment, arms, pools, steps)


if __name__ == "__main__":
    main()

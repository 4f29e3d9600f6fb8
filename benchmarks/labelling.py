"""Labelling, with the true labels standing in for the person: what picks gain, and whether the intervals hold.

    python -m benchmarks.labelling SAMPLES [--only picks intervals far]

Each sample passes through the default backbone at 112 pixels once. A run draws a pool from it, fits the unlabelled
metric there, and goes through the product's own rounds. In an uneven pool, class sizes fall from 100 to 6.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir, workdir_path
from cdfsl_bench.classifier.strays import find_strays
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.hardware import prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator, parts_on_the_way
from cdfsl_bench.fewshot.neighbours import fit_neighbours
from cdfsl_bench.labels.estimates import Count, estimate_counts, running_accuracy
from cdfsl_bench.labels.guessing import NO_CLASS
from cdfsl_bench.labels.rounds import Pool
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data

SAMPLES = ("eurosat", "cropdiseases", "bloodcells", "plankton")
BUDGETS, LEAST_GAINS = (1, 2, 4, 8), {1: 15, 4: 6}
POOLS, RANDOM_DRAWS = 5, 10
# Uneven pools of each sample. Each has a run of each number of rounds, and of images that `count` has checked.
INTERVAL_POOLS, ROUNDS, CHECKED = 25, (2, 3, 5, 8, 12), (20, 30, 50, 100, 150)
LEAST_COVERAGE, RARE = 0.93, 0.03


class Sample:
    def __init__(self, images: ImageSet, views: list[Tensor]) -> None:
        self.images, self.views = images, views

    def draw(self, even: bool, seed: int) -> tuple[Pool, np.ndarray]:
        """A pool without labels, and its true ones."""
        random, labels, classes = np.random.default_rng(seed), self.images.labels, self.images.classes
        sizes = np.full(len(classes), 80) if even else random.permutation(np.geomspace(100, 6, len(classes)))
        members = [
            random.permutation(np.flatnonzero(labels == label))[: round(size)]
            for label, size in enumerate(sizes)
        ]
        rows = np.concatenate(members)
        views, groups = [view[rows] for view in self.views], self.images.groups[rows]
        points = fit_neighbours(views, groups)(*views)
        return Pool(points, groups, classes, np.full(len(rows), NO_CLASS), np.zeros(len(rows), bool)), labels[
            rows
        ]


def with_labels(pool: Pool, truth: np.ndarray, picked: list[int], drawn: tuple[int, ...] = ()) -> Pool:
    labels, at_random = pool.labels.copy(), pool.at_random.copy()
    labels[[*picked, *drawn]], at_random[list(drawn)] = truth[[*picked, *drawn]], True
    return replace(pool, labels=labels, at_random=at_random)


def accuracy(pool: Pool, truth: np.ndarray) -> float:
    """On the images without a label."""
    return 100 * float((pool.guesses == truth)[pool.labels == NO_CLASS].mean())


def by_budget(empty: Pool, truth: np.ndarray, seed: int) -> Iterator[tuple[float, float]]:
    """Random labels and picks, in rounds of one image a class."""
    pool, classes, random = empty, len(empty.classes), np.random.default_rng(seed)
    for budget in range(1, max(BUDGETS) + 1):
        pool = with_labels(pool, truth, pool.picks(classes, pool.labels == NO_CLASS))
        if budget in BUDGETS:
            draws = (random.permutation(len(truth))[: budget * classes].tolist() for _ in range(RANDOM_DRAWS))
            yield (
                np.mean([accuracy(with_labels(empty, truth, each), truth) for each in draws]),
                accuracy(pool, truth),
            )


def picks(samples: dict[str, Sample]) -> bool:
    print("| Labels a class | " + " | ".join(map(str, BUDGETS)) + " |")
    met = True
    for even in (True, False):
        runs = [
            list(by_budget(*each.draw(even, seed), seed))
            for each in samples.values()
            for seed in range(POOLS)
        ]
        drawn, picked = np.mean(runs, axis=0).T
        for name, values in (("random", drawn), ("picked", picked)):
            print(
                f"| {'even' if even else 'uneven'}, {name} | "
                + " | ".join(f"{each:.1f}" for each in values)
                + " |"
            )
        met &= all((picked - drawn)[BUDGETS.index(budget)] >= gain for budget, gain in LEAST_GAINS.items())
    return met


def run(pool: Pool, truth: np.ndarray, rounds: int, seed: int) -> tuple[Pool, list[bool]]:
    """The pool after some rounds, and whether each drawn image was predicted rightly."""
    order, right = np.random.default_rng(seed).permutation(len(truth)), []
    for _ in range(rounds):
        picked, drawn = pool.next_round(order, np.zeros(len(truth), bool))
        right += [pool.guesses[each] == truth[each] for each in drawn if len(pool.labelled)]
        pool = with_labels(pool, truth, picked, tuple(drawn))
    return pool, right


def checked_counts(empty: Pool, truth: np.ndarray, checked: int, seed: int) -> list[Count]:
    """As `count` gives them, for a classifier with two labels a class that lacks up to two classes."""
    random = np.random.default_rng(seed)
    taught = random.permutation(len(empty.classes))[seed % 3 :]
    pool = with_labels(
        empty, truth, [at for each in taught for at in random.permutation(np.flatnonzero(truth == each))[:2]]
    )
    drawn, rest = np.split(random.permutation(np.flatnonzero(pool.labels == NO_CLASS)), [checked])
    known = truth[np.concatenate([pool.labelled, drawn])]
    return estimate_counts(pool.classes, known, pool.guesses[rest], truth[drawn], pool.guesses[drawn])


def intervals(samples: dict[str, Sample]) -> bool:
    # Whether each interval holds the truth, and its width in percent; and how far counts are off.
    found, errors = defaultdict(list), defaultdict(list)
    for sample, seed in product(samples.values(), range(INTERVAL_POOLS)):
        empty, truth = sample.draw(False, seed)
        for number, (rounds, checked) in enumerate(
            zip(ROUNDS, CHECKED, strict=True), start=len(ROUNDS) * seed
        ):
            pool, right = run(empty, truth, rounds, number)
            claim = running_accuracy(right)
            found["label, accuracy"].append(
                (claim.low <= accuracy(pool, truth) <= claim.high, claim.high - claim.low)
            )
            for command, counts in (
                ("label", pool.counts()),
                ("count", checked_counts(empty, truth, checked, number)),
            ):
                for count, true in zip(counts, np.bincount(truth), strict=True):
                    kind = f"{command}, {'rare' if true < RARE * len(truth) else 'common'} classes"
                    found[kind].append(
                        (count.low <= true <= count.high, 100 * (count.high - count.low) / len(truth))
                    )
                    errors[command].append((abs(count.count - true), abs(count.predicted - true)))
    print(f"{len(found['label, accuracy'])} runs on uneven pools")
    for name, pairs in sorted(found.items()):
        print(
            "{}: the interval holds the truth in {:.1%}, and is {:.1f} points wide".format(
                name, *np.mean(pairs, axis=0)
            )
        )
    for command, pairs in errors.items():
        print(
            "{}: a count is off by {:.1f} images, and by {:.1f} uncorrected".format(
                command, *np.mean(pairs, axis=0)
            )
        )
    return all(np.mean(pairs, axis=0)[0] >= LEAST_COVERAGE for pairs in found.values())


def far(samples: dict[str, Sample]) -> bool:
    """Five labels for each class but three, beside an unlabelled pool of all classes."""
    for name, sample in samples.items():
        labels, shares = sample.images.labels, []
        for seed in range(POOLS):
            random = np.random.default_rng(seed)
            lacking = np.isin(labels, random.permutation(labels.max() + 1)[:3])
            labelled, pool = cap(sample.images, 5, seed) & ~lacking, cap(sample.images, 45, seed + 100)
            pool &= ~labelled
            metric = fit_neighbours([view[pool] for view in sample.views], sample.images.groups[pool])
            points = metric(*sample.views)
            strays = find_strays(
                points[labelled], labels[labelled], sample.images.groups[labelled], points[pool]
            ).numpy()
            shares.append((strays[lacking[pool]].mean(), strays[~lacking[pool]].mean()))
        print(
            "{}: far are {:.0%} of the classes without a label, and {:.0%} of the others".format(
                name, *np.mean(shares, axis=0)
            )
        )
    return True


def main() -> None:
    checks = {each.__name__: each for each in (picks, intervals, far)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--only", nargs="+", choices=checks, default=checks)
    options = parser.parse_args()
    prepare_process()
    workdir = Workdir(workdir_path(None))
    builder, evaluator, samples = Builder(workdir, Path.cwd()), Evaluator(workdir, torch.device("cpu")), {}
    methods = [builder.build({"image_size": 112, "features": each}) for each in ("last", "multi-block+mean")]
    for name in SAMPLES:
        whole = builder.open(Data(data=str(options.samples / f"{name}.zip")))
        images = whole.subset(cap(whole, 100, 0))
        also = parts_on_the_way(methods[0], len(images))
        samples[name] = Sample(images, [evaluator.features(each, images, also=also) for each in methods])
    sys.exit(not all([checks[name](samples) for name in options.only]))  # noqa: C419 - every check runs


if __name__ == "__main__":
    main()

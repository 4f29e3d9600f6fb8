"""Whether `ci_data` and `delta_ci` mean what they say, on pools drawn from a known population.

Run as `python -m benchmarks.coverage`.
"""

import argparse
import itertools
import sys
from dataclasses import replace

import numpy as np
import torch

from cdfsl_bench.data import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes
from cdfsl_bench.fewshot.halves import stream_half_pools
from cdfsl_bench.fewshot.scoring import correct_queries, score
from cdfsl_bench.fewshot.tally import percent
from cdfsl_bench.heads.prototype import prototype
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import HALVES, difference, estimate
from cdfsl_bench.stats.seeds import Replicates, paired

CLASSES, MODES, DIM = 10, 3, 32
POPULATION_FACTOR = 100
TRUTH_EPISODES = 200_000
MIN_COVERAGE, MAX_WIDTH_RATIO, MAX_FALSE_ALARMS = 0.90, 1.3, 0.08
# Training seeds for each of two equal methods, and the sd of the accuracy that a seed adds, in points.
SEED_COUNTS, SEED_SDS = (2, 3, 5), (0.3, 1.0, 3.0)


def make_population(per_class: int, random: np.random.Generator) -> torch.Tensor:
    """Two independent, equally strong noisings of one population: (2, classes, per_class, dim).

    As in real data, a class has several looks, and some images are much harder than others.
    """
    centres = 0.6 * random.normal(size=(CLASSES, 1, DIM)) + 0.4 * random.normal(size=(CLASSES, MODES, DIM))
    difficulty = random.lognormal(0, 0.3, size=(CLASSES, per_class, 1))
    clean = centres[:, np.arange(per_class) % MODES] + difficulty * random.normal(
        size=(CLASSES, per_class, DIM)
    )
    return torch.tensor(clean + 0.5 * random.normal(size=(2, *clean.shape)), dtype=torch.float32)


def make_pool(per_class: int, classes: int = CLASSES) -> ImageSet:
    labels = np.repeat(np.arange(classes), per_class)
    numbers = np.arange(len(labels))
    names, titles = numbers.astype(str), tuple(map(str, range(classes)))
    return ImageSet("synthetic", "", "", titles, labels, names, numbers, np.full(len(labels), ""), names)


def seeded_alarms(pairs: list[tuple[Scores, Scores]], random: np.random.Generator) -> float:
    """Print how often equal methods differ once each seed shifts their accuracy, and return the worst share."""

    def trained(scores: Scores, seeds: range, sd: float) -> Replicates:
        shifts = dict(zip(seeds, random.normal(0, sd, len(seeds)), strict=True))
        return Replicates(
            {seed: Scores(scores.episodes + by, scores.halves + by) for seed, by in shifts.items()}
        )

    print("equal methods called different: on the same seeds, on other seeds, and if seeds were ignored")
    worst = 0.0
    for count, sd in itertools.product(SEED_COUNTS, SEED_SDS):
        verdicts = []
        for first, second in pairs:
            ours = trained(first, range(count), sd)
            same, other = (trained(second, range(start, start + count), sd) for start in (0, count))
            gaps = paired(ours, same), paired(ours, other), estimate(difference(ours.mean, same.mean))
            verdicts.append([gap.sign != 0 for gap in gaps])
        shares = np.mean(verdicts, axis=0)
        print(f"{count} seeds, sd {sd}: " + ", ".join(f"{share:.1%}" for share in shares))
        worst = max(worst, *shares[:2])
    return worst


def all_queries(options: argparse.Namespace, random: np.random.Generator) -> tuple[float, float, float]:
    """With every class and a test split whose images come in groups of three near copies, or without splits."""
    size, worst = options.images_per_class, []
    population = make_population(POPULATION_FACTOR * size, random)
    everything = make_pool(POPULATION_FACTOR * size)
    for shots, draws, split in ((1, 20, True), (options.shots, 3, True), (options.shots, 20, False)):
        sampling = Sampling(ways="all", shots=shots, queries="all", episodes=draws, groups="apart")
        usual = draw_episodes(
            everything.labels, Sampling(ways="all", shots=shots, episodes=TRUTH_EPISODES // 4)
        )
        truth = 100 * correct_queries(population[0].flatten(0, 1), usual, prototype).mean()
        pool, copies = make_pool(size), np.arange(size)
        if split:
            copies = np.where(copies < size // 2, copies, copies - copies % 3)
            splits = np.tile(np.where(np.arange(size) < size // 2, "train", "test"), CLASSES)
            pool = replace(pool, splits=splits, groups=pool.labels * size + np.tile(copies, CLASSES))
        found = []
        for seed in range(options.pools):
            members = np.stack(
                [random.choice(population.shape[2], size, replace=False) for _ in range(CLASSES)]
            )
            both = population[:, np.arange(CLASSES)[:, None], members[:, copies]].flatten(1, 2)
            first, second = (score(each, pool, sampling.replace(seed=seed), prototype)[0] for each in both)
            own, gap = estimate(first), estimate(difference(first, second))
            found.append((abs(own.mean - truth), own.ci_data, own.ci_episodes, gap.sign != 0))
        errors, widths, narrow, alarms = np.transpose(found)
        worst.append((np.mean(errors <= widths), widths.mean() / np.quantile(errors, 0.95), alarms.mean()))
        print(
            f"{shots} shots, {draws} draws, {'a test split in groups' if split else 'no splits'}: "
            "ci_data covers {:.1%} at {:.2f} of the needed width, with false differences in {:.1%}; ".format(
                *worst[-1]
            )
            + f"ci_episodes covers {np.mean(errors <= narrow):.1%}"
        )
    coverages, ratios, alarms = np.transpose(worst)
    return coverages.min(), ratios.max(), alarms.max()


def check(coverage: float, ratio: float, alarms: float) -> None:
    if coverage < MIN_COVERAGE or ratio > MAX_WIDTH_RATIO or alarms > MAX_FALSE_ALARMS:
        sys.exit(
            f"ci_data must cover {MIN_COVERAGE:.0%}, at {MAX_WIDTH_RATIO} of the needed width at most, "
            f"with false differences in {MAX_FALSE_ALARMS:.0%} at most."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=int, default=500)
    parser.add_argument("--images-per-class", type=int, default=60)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--queries", choices=("15", "all"), default="15")
    options = parser.parse_args()
    size, random = options.images_per_class, np.random.default_rng(0)
    if options.queries == "all":
        return check(*all_queries(options, random))

    population = make_population(POPULATION_FACTOR * size, random)
    sampling = Sampling(shots=options.shots, episodes=TRUTH_EPISODES, seed=options.pools)
    everywhere = draw_episodes(make_pool(POPULATION_FACTOR * size).labels, sampling)
    truth = 100 * correct_queries(population[0].flatten(0, 1), everywhere, prototype).mean()

    pool, pairs = make_pool(size), []
    for seed in range(options.pools):
        members = np.stack([random.choice(population.shape[2], size, replace=False) for _ in range(CLASSES)])
        sampling = Sampling(shots=options.shots, seed=seed)
        whole, halves = (
            draw_episodes(pool.labels, sampling),
            Episodes.joined(stream_half_pools(pool, sampling)),
        )
        first, second = (
            Scores(
                percent(correct_queries(features, whole, prototype)),
                percent(correct_queries(features, halves, prototype)).reshape(HALVES, -1),
            )
            for features in population[:, np.arange(CLASSES)[:, None], members].flatten(1, 2)
        )
        pairs.append((first, second))
    accuracies = [estimate(first) for first, _ in pairs]
    differences = [estimate(difference(*pair)) for pair in pairs]

    errors = np.array([abs(each.mean - truth) for each in accuracies])
    needed = np.quantile(errors, 0.95)
    print(f"{options.pools} pools of {size} images a class; population accuracy {truth:.2f}")
    print(f"half-width that 95% coverage needs: {needed:.2f}")
    figures = {}
    for name in ("ci_episodes", "ci_data"):
        widths = np.array([getattr(each, name) for each in accuracies])
        alarms = np.mean([abs(each.mean) > getattr(each, name) for each in differences])
        figures[name] = coverage, ratio, _ = np.mean(errors <= widths), widths.mean() / needed, alarms
        print(
            f"{name:<12} half-width {widths.mean():.2f} ({ratio:.2f} of needed), covers {coverage:.1%}, "
            f"calls equal methods different in {alarms:.1%}"
        )
    coverage, ratio, alarms = figures["ci_data"]
    return check(coverage, ratio, max(alarms, seeded_alarms(pairs, random)))


if __name__ == "__main__":
    main()

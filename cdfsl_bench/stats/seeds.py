"""Differences between methods that were trained with several seeds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import Estimate, difference, estimate, mean_of_seeds, student


@dataclass(frozen=True, eq=False)
class Replicates:
    """One method's scores on the same episodes, by training seed. An untrained method's seed is None."""

    by_seed: Mapping[int | None, Scores]

    @cached_property
    def mean(self) -> Scores:
        return mean_of_seeds(list(self.by_seed.values()))

    def accuracies(self, episodes: int | None = None) -> dict[int | None, float]:
        return {
            seed: float(each.episodes[:episodes].mean(dtype=float)) for seed, each in self.by_seed.items()
        }


def paired(ours: Replicates, theirs: Replicates) -> Estimate:
    """The difference, with the spread between seeds added to its `ci_data`.

    Half-widths add in quadrature, each with its own degrees of freedom (Banerjee, 1961). Welch's
    pooled degrees of freedom would trust two seeds that agree by chance.
    """
    gap = estimate(difference(ours.mean, theirs.mean))
    if gap.ci_data is None or len(ours.by_seed) == len(theirs.by_seed) == 1:
        return gap
    if gaps := seed_differences(ours, theirs):
        ci_seeds = _half_width(gaps)
    else:
        ci_seeds = math.hypot(*(_half_width(list(each.accuracies().values())) for each in (ours, theirs)))
    return replace(gap, ci_data=math.hypot(gap.ci_data, ci_seeds), ci_seeds=ci_seeds)


def seed_differences(ours: Replicates, theirs: Replicates) -> list[float] | None:
    """For each of our seeds; None where the two were trained with different seeds."""
    shared = min(len(ours.mean.episodes), len(theirs.mean.episodes))
    mine, rivals = ours.accuracies(shared), theirs.accuracies(shared)
    if mine.keys() == rivals.keys():
        return [accuracy - rivals[seed] for seed, accuracy in mine.items()]
    return [accuracy - rivals[None] for accuracy in mine.values()] if None in rivals else None


def _half_width(values: list[float]) -> float:
    count = len(values)
    return student(count - 1) * math.sqrt(np.var(values, ddof=1) / count) if count > 1 else 0.0

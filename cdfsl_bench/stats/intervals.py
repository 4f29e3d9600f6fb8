"""Two 95% intervals: one for the episode sampler alone, one that also covers the luck of the pool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from cdfsl_bench.records.result import Scores

HALVES = 24
EPISODES_PER_HALF = 400
# Points. Averaging over seeds leaves equal scores this far apart at most.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A mean and its half-widths. `ci_data` is None where no half-pools were scored."""

    mean: float
    ci_episodes: float
    ci_data: float | None
    # For a difference: the half-width that the spread between training seeds has added to `ci_data`.
    ci_seeds: float = 0.0
    # For a difference: one side was tuned on these very images, which no interval allows for.
    biased: bool = False

    @property
    def sign(self) -> int:
        """For a difference: 1 for a gain, -1 for a loss, 0 where `ci_data` covers zero or is unknown."""
        if self.biased or self.ci_data is None or abs(self.mean) <= self.ci_data + ROUNDING:
            return 0
        return 1 if self.mean > 0 else -1


@cache
def student(degrees: int) -> float:
    """Standard errors in a 95% half-width."""
    return float(special.stdtrit(degrees, 0.975))


def estimate(scores: Scores) -> Estimate:
    episodes = np.asarray(scores.episodes, np.float64)
    sampler_variance = episodes.var(ddof=1) / len(episodes)
    ci_data = None
    if scores.halves is not None:
        # A half drawn without replacement varies about its pool as the pool does about the population.
        halves = np.asarray(scores.halves, np.float64)
        noise = halves.var(axis=1, ddof=1).mean() / halves.shape[1]
        pool_variance = max(halves.mean(axis=1).var(ddof=1) - noise, 0)
        # Only a whole split has short halves. Its few draws tell little, so the halves set a floor.
        floor = noise * halves.shape[1] / len(episodes) if halves.shape[1] < EPISODES_PER_HALF else 0
        ci_data = student(len(halves) - 1) * math.sqrt(pool_variance + max(sampler_variance, floor))
    return Estimate(float(episodes.mean()), float(1.96 * np.sqrt(sampler_variance)), ci_data)


def as_scores(value: float, on_halves: Sequence[float]) -> Scores:
    """A figure of a whole pool, such as a mean or CKA, as scores that no episode sampler adds noise to."""
    return Scores(np.full(2, value), np.repeat(np.asarray(on_halves, np.float64)[:, None], 2, axis=1))


def difference(scores: Scores, baseline: Scores) -> Scores:
    """Episode by episode, within one protocol. A fine-tuned method covers a prefix of the episodes."""
    return _combine([scores, baseline], [1, -1])


def mean_of_seeds(runs: Sequence[Scores]) -> Scores:
    """Several training seeds of one method, within one protocol, as one."""
    return _combine(runs, [1 / len(runs)] * len(runs))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over data sets. Their images' errors are independent; a lucky seed may be lucky on all."""
    count = len(estimates)
    ci_seeds = sum(each.ci_seeds for each in estimates) / count
    known = [max(each.ci_data**2 - each.ci_seeds**2, 0) for each in estimates if each.ci_data is not None]
    return Estimate(
        float(np.mean([each.mean for each in estimates])),
        math.hypot(*(each.ci_episodes for each in estimates)) / count,
        math.hypot(math.sqrt(sum(known)) / count, ci_seeds) if len(known) == count else None,
        ci_seeds,
    )


def _combine(parts: Sequence[Scores], weights: Sequence[float]) -> Scores:
    def weighted(arrays: Sequence[np.ndarray]) -> np.ndarray:
        flat = np.array(arrays, np.float64).reshape(len(arrays), -1)
        return np.dot(weights, flat).reshape(arrays[0].shape)

    shared = min(len(part.episodes) for part in parts)
    halves = [part.halves for part in parts if part.halves is not None]
    episodes = weighted([part.episodes[:shared] for part in parts])
    return Scores(episodes, weighted(halves) if len(halves) == len(parts) else None)

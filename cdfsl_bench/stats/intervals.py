"""Two 95% intervals: one for the episode sampler alone, one that also covers the luck of the pool."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    @property
    def sign(self) -> int:
        """For a difference: 1 for a gain, -1 for a loss, 0 where `ci_data` covers zero or is unknown."""
        if self.ci_data is None or abs(self.mean) <= self.ci_data + ROUNDING:
            return 0
        return 1 if self.mean > 0 else -1


def estimate(scores: Scores) -> Estimate:
    episodes = scores.episodes.astype(np.float64)
    sampler_variance = episodes.var(ddof=1) / len(episodes)
    ci_data = None
    if scores.halves is not None:
        # A half drawn without replacement varies about its pool as the pool does about the population.
        halves = scores.halves.astype(np.float64)
        noise = halves.var(axis=1, ddof=1).mean() / halves.shape[1]
        pool_variance = max(halves.mean(axis=1).var(ddof=1) - noise, 0)
        ci_data = float(special.stdtrit(len(halves) - 1, 0.975) * np.sqrt(pool_variance + sampler_variance))
    return Estimate(float(episodes.mean()), float(1.96 * np.sqrt(sampler_variance)), ci_data)


def difference(scores: Scores, baseline: Scores) -> Scores:
    """Episode by episode, within one protocol. A fine-tuned method covers a prefix of the episodes."""
    return _combine([scores, baseline], [1, -1])


def mean_of_seeds(runs: Sequence[Scores]) -> Scores:
    """Several training seeds of one method, within one protocol, as one."""
    return _combine(runs, [1 / len(runs)] * len(runs))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over data sets, whose errors are independent."""

    def width(widths: Sequence[float]) -> float:
        return float(np.linalg.norm(widths)) / len(estimates)

    known = [each.ci_data for each in estimates if each.ci_data is not None]
    return Estimate(
        float(np.mean([each.mean for each in estimates])),
        width([each.ci_episodes for each in estimates]),
        width(known) if len(known) == len(estimates) else None,
    )


def _combine(parts: Sequence[Scores], weights: Sequence[float]) -> Scores:
    shared = min(len(part.episodes) for part in parts)
    episodes = np.tensordot(weights, [part.episodes[:shared] for part in parts], axes=1)
    halves = [part.halves for part in parts if part.halves is not None]
    return Scores(episodes, np.tensordot(weights, halves, axes=1) if len(halves) == len(parts) else None)

"""Cross-validation on one labelled set: held-out logits, their calibration, and a nested search."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from sklearn.model_selection import StratifiedGroupKFold

from cdfsl_bench.classifier.linear import fit_head, logits_of

FOLDS = 5
# One-sided. Folds share their training images, which about doubles the rate of false gains.
SIGNIFICANCE = 0.025

Fold = tuple[np.ndarray, np.ndarray]


class Candidate(NamedTuple):
    head: str
    features: np.ndarray  # (images, dim)


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """What a search found. `logits` are held out from the choice of a candidate as well as from its fit."""

    best: int
    logits: np.ndarray
    gain: float
    p_value: float
    real: bool


class Validation:
    """Folds that keep groups whole and classes even, and what can be measured with them."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, classes: int) -> None:
        self.labels, self.groups, self.classes = labels, groups, classes
        count = min(FOLDS, np.bincount(labels).max(), len(np.unique(groups)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            warnings.filterwarnings("ignore", "The number of unique classes")
            # Images are ordered by their content's hash, which is shuffle enough.
            folds = StratifiedGroupKFold(count).split(labels, labels, groups) if count > 1 else []
            self.folds: list[Fold] = [(train, test) for train, test in folds if len(test) and len(train)]

    def held_out(self, candidate: Candidate) -> np.ndarray:
        """Each image's logits from a head that never saw its group: (images, classes)."""
        logits = np.zeros((len(self.labels), self.classes))
        for fold in self.folds:
            logits[fold[1]] = self._logits(candidate, fold)
        return logits

    def calibrate(self, logits: np.ndarray) -> tuple[float, float]:
        """The factor that turns held-out logits into the best probabilities, and the log loss there."""
        # Groups that span classes can leave a fold without one of them.
        known = np.isfinite(logits)
        usable = known[np.arange(len(logits)), self.labels]
        if not usable.any():
            return 1.0, np.inf
        logits, known, labels = logits[usable], known[usable], self.labels[usable]
        weights = 1 / np.bincount(labels)[labels]
        gaps = np.where(known, logits - logits.max(axis=1, keepdims=True), 0)
        unit = max(-gaps.mean(), 1e-12)
        # Platt's soft targets: a few images without a mistake must not give certainty.
        doubt = 1 / (_effective_size(self.groups[usable]) + 2)
        target = (1 - doubt) * gaps[np.arange(len(labels)), labels]
        target += doubt * gaps.sum(axis=1) / known.sum(axis=1)

        def loss(log_factor: float) -> float:
            factor = np.exp(log_factor) / unit
            total = np.log((np.exp(factor * gaps) * known).sum(axis=1))
            return float(np.average(total - factor * target, weights=weights))

        best = optimize.minimize_scalar(loss, bounds=(-7, 7), method="bounded")
        return float(np.exp(best.x) / unit), float(best.fun)

    def search(self, candidates: Sequence[Candidate]) -> SearchOutcome:
        """Test the whole act of choosing against the first candidate, so trying many earns nothing by luck."""
        logits = np.zeros((len(self.labels), self.classes))
        for train, test in self.folds:
            inner = Validation(self.labels[train], self.groups[train], self.classes)
            chosen = inner._best([Candidate(head, features[train]) for head, features in candidates])
            logits[test] = self._logits(candidates[chosen], (train, test))
        searched, plain = (
            each.argmax(axis=1) == self.labels for each in (logits, self.held_out(candidates[0]))
        )
        change = searched.astype(int) - plain
        by_group = np.bincount(self.groups, change)
        wins, losses = int((by_group > 0).sum()), int((by_group < 0).sum())
        p_value = float(stats.binom.sf(wins - 1, wins + losses, 0.5))
        # A gain that comes from favouring the large classes is none.
        by_class = (change / np.bincount(self.labels)[self.labels]).sum()
        best = self._best(candidates)
        real = bool(best and p_value < SIGNIFICANCE and change.sum() > 0 and by_class > 0)
        return SearchOutcome(best, logits, float(100 * change.mean()), p_value, real)

    def interval(self, logits: np.ndarray) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy, in percent, with a group as one observation."""
        share, size, z = np.mean(logits.argmax(axis=1) == self.labels), _effective_size(self.groups), 1.96
        middle = (share * size + z**2 / 2) / (size + z**2)
        width = z * np.sqrt(share * (1 - share) * size + z**2 / 4) / (size + z**2)
        return float(100 * max(middle - width, 0)), float(100 * min(middle + width, 1))

    def _best(self, candidates: Sequence[Candidate]) -> int:
        # On a handful of images, accuracy is too coarse to rank by.
        return int(np.argmin([self.calibrate(self.held_out(candidate))[1] for candidate in candidates]))

    def _logits(self, candidate: Candidate, fold: Fold) -> np.ndarray:
        train, test = fold
        head = fit_head(candidate.head, candidate.features[train], self.labels[train], self.classes)
        return logits_of(head, candidate.features[test])


def _effective_size(groups: np.ndarray) -> float:
    """The number of images, if those of a group are always right or wrong together (Kish, 1965)."""
    return float(len(groups) ** 2 / np.square(np.bincount(groups)).sum())

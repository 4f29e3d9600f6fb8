"""Cross-validation on one labelled set: held-out logits, their calibration, and a nested search."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats
from sklearn.model_selection import StratifiedGroupKFold

from cdfsl_bench.classifier.linear import ScaledLinear, fit_head, logits_of, with_unit_margin
from cdfsl_bench.classifier.reports import effective_size
from cdfsl_bench.heads.head import Head

FOLDS = 5
# One-sided. Folds share their training images, which about doubles the rate of false gains.
SIGNIFICANCE = 0.025
# In log loss: by how much another candidate must beat the first.
HEAD_START = 0.02

Fold = tuple[np.ndarray, np.ndarray]


class Candidate(NamedTuple):
    head: Head
    features: np.ndarray  # (images, dim)
    scale_channels: bool = False


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """What a search found. `logits` are held out from the choice of a candidate as well as from its fit."""

    best: int
    logits: np.ndarray
    gain: float
    p_value: float
    real: bool


class Validation:
    """Folds that keep groups whole and classes even, and what can be measured with them.

    Heads learn from all images, but only the `unseen` ones judge: the features already favour the others.
    """

    def __init__(
        self, labels: np.ndarray, groups: np.ndarray, classes: int, unseen: np.ndarray | None = None
    ) -> None:
        self.labels, self.groups, self.classes = labels, groups, classes
        self.unseen = np.ones(len(labels), bool) if unseen is None else unseen
        count = min(FOLDS, np.bincount(labels).max(), len(np.unique(groups)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            warnings.filterwarnings("ignore", "The number of unique classes")
            # Images are ordered by their content's hash, which is shuffle enough.
            folds = StratifiedGroupKFold(count).split(labels, labels, groups) if count > 1 else []
            self.folds: list[Fold] = [(train, test) for train, test in folds if len(test) and len(train)]

    def fit(self, candidate: Candidate, rows: np.ndarray | slice = slice(None)) -> ScaledLinear:
        features, labels = candidate.features[rows], self.labels[rows]
        head = fit_head(candidate.head, features, labels, self.classes, candidate.scale_channels)
        # Where logits shrink as images are added, a factor from the folds would not suit the whole set.
        return with_unit_margin(head, features, labels) if candidate.head.shrinks else head

    def held_out(self, candidate: Candidate) -> np.ndarray:
        """Each image's logits from a head that never saw its group: (images, classes)."""
        logits = np.zeros((len(self.labels), self.classes))
        for fold in self.folds:
            logits[fold[1]] = self._logits(candidate, fold)
        return logits

    def calibrate(self, logits: np.ndarray) -> tuple[float, float]:
        """The factor that turns held-out logits into the best probabilities, and the log loss there."""
        labels, groups = self.labels, self.groups
        # Groups that span classes can leave a fold without one of them.
        known = np.isfinite(logits)
        usable = known[np.arange(len(logits)), labels] & self.unseen
        if not usable.any():
            return 1.0, np.inf
        logits, known, labels = logits[usable], known[usable], labels[usable]
        weights = 1 / np.bincount(labels)[labels]
        gaps = np.where(known, logits - logits.max(axis=1, keepdims=True), 0)
        unit = max(-gaps.mean(), 1e-12)
        # Platt's soft targets: a few images without a mistake must not give certainty.
        doubt = 1 / (effective_size(groups[usable]) + 2)
        target = (1 - doubt) * gaps[np.arange(len(labels)), labels]
        target += doubt * gaps.sum(axis=1) / known.sum(axis=1)

        def loss(log_factor: float) -> float:
            factor = np.exp(log_factor) / unit
            total = np.log((np.exp(factor * gaps) * known).sum(axis=1))
            return float(np.average(total - factor * target, weights=weights))

        best = optimize.minimize_scalar(loss, bounds=(-7, 7), method="bounded")
        return float(np.exp(best.x) / unit), float(best.fun)

    def choose(
        self, candidates: Sequence[Candidate], held_out: Sequence[np.ndarray]
    ) -> tuple[int, np.ndarray]:
        """The best candidate by its held-out logits, and logits that are held out from that choice too.

        The first has a head start.
        """
        if len(candidates) == 1:
            return 0, held_out[0]
        return self._best(candidates, held_out, HEAD_START), self._nested(candidates, HEAD_START)

    def search(self, candidates: Sequence[Candidate], plain: int, plain_logits: np.ndarray) -> SearchOutcome:
        """Test the whole act of choosing against the plain candidate, so trying many earns nothing by luck."""
        logits = self._nested(candidates)
        searched, before = (each.argmax(axis=1) == self.labels for each in (logits, plain_logits))
        change, labels = (searched.astype(int) - before)[self.unseen], self.labels[self.unseen]
        by_group = np.bincount(self.groups[self.unseen], change)
        wins, losses = int((by_group > 0).sum()), int((by_group < 0).sum())
        p_value = float(stats.binom.sf(wins - 1, wins + losses, 0.5))
        # A gain that comes from favouring the large classes is none.
        by_class = (change / np.bincount(labels)[labels]).sum()
        best = self._best(candidates, map(self.held_out, candidates))
        real = bool(best != plain and p_value < SIGNIFICANCE and change.sum() > 0 and by_class > 0)
        return SearchOutcome(best, logits, float(100 * change.mean()), p_value, real)

    def _nested(self, candidates: Sequence[Candidate], head_start: float = 0) -> np.ndarray:
        """Each fold's logits from the candidate that a cross-validation without that fold favours.

        The other folds' own held-out logits would not do: they come from heads that learned this fold's labels.
        """
        logits = np.zeros((len(self.labels), self.classes))
        for train, test in self.folds:
            for part in self._parts(test):
                rest = np.delete(np.arange(len(self.labels)), part)
                inner = Validation(self.labels[rest], self.groups[rest], self.classes, self.unseen[rest])
                held_out = (
                    inner.held_out(each._replace(features=each.features[rest])) for each in candidates
                )
                logits[part] = self._logits(
                    candidates[inner._best(candidates, held_out, head_start)], (train, part)
                )
        return logits

    def _parts(self, fold: np.ndarray) -> list[np.ndarray]:
        """One of only two folds is left out in parts, since the other alone cannot be cross-validated."""
        if len(self.folds) > 2:
            return [fold]
        numbers = np.unique(self.groups[fold], return_inverse=True)[1] % FOLDS
        return [fold[numbers == number] for number in np.unique(numbers)]

    def _best(
        self, candidates: Sequence[Candidate], held_out: Iterable[np.ndarray], head_start: float = 0
    ) -> int:
        # On a handful of images, accuracy is too coarse to rank by.
        losses = [self.calibrate(logits)[1] for logits in held_out]
        losses[0] -= head_start
        best = int(np.argmin(losses))
        without_names = [index for index, each in enumerate(candidates) if not each.head.uses_names]
        plain = min(without_names, key=losses.__getitem__, default=best)
        # Wrong names that weigh little change the loss by luck alone.
        return best if losses[best] < losses[plain] - HEAD_START else plain

    def _logits(self, candidate: Candidate, fold: Fold) -> np.ndarray:
        train, test = fold
        return logits_of(self.fit(candidate, train), candidate.features[test])

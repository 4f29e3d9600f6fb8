"""How well a classifier does: on held-out folds of its own images, or on a new set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cdfsl_bench.records.base import Record

# A fold learns from fewer images than the saved classifier, which is therefore better than it more often than
# Wilson's interval allows. So the upper end counts only this share of the images.
UPPER_END_SHARE = 1 / 3


class AccuracyReport(Record):
    """Figures in percent. `confusion[true][predicted]` counts images."""

    classes: tuple[str, ...]
    images: int
    groups: int
    # None where no class has two independent images.
    accuracy: float | None
    interval: tuple[float, float]
    balanced_accuracy: float | None
    confusion: tuple[tuple[int, ...], ...]
    notes: tuple[str, ...] = ()


class SearchReport(Record):
    """`gain` is in points over the plain method. `best` describes the best candidate, and `flags` name it."""

    candidates: int
    best: str
    gain: float
    p_value: float
    kept: bool
    flags: str = ""


class UnlabelledReport(Record):
    """Of the images `found`, a sample was opened. `labelled` of those were left out, and `images` remained."""

    found: int
    images: int
    labelled: int
    # Whether cross-validation chose to use them.
    kept: bool = False
    # How many of `images` lie far from every label, where that was judged.
    far: int | None = None


class Suspect(Record):
    """A labelled image that a classifier which had not seen it took for another class."""

    image: str
    label: str
    predicted: str
    probability: float


class FitReport(AccuracyReport):
    """Cross-validated. `flags` name the saved recipe, and `compared` those that `fit` chose among by itself."""

    folds: int
    search: SearchReport | None = None
    flags: str = ""
    compared: tuple[str, ...] = ()
    unlabelled: UnlabelledReport | None = None
    # Whether it kept the classes' names; None where it did not try them.
    names: bool | None = None
    suspects: tuple[Suspect, ...] = ()


class ScoreReport(AccuracyReport):
    """Counts of images: `unfamiliar` among those that were scored, and the next two among those left out.

    `unlabelled` were among the classifier's unlabelled images, and are scored only on request.
    """

    unfamiliar: int
    fitted_on: int
    other_classes: int
    unlabelled: int = 0


def measure(
    classes: Sequence[str],
    labels: np.ndarray,
    guesses: np.ndarray,
    groups: np.ndarray,
    *,
    from_folds: bool = False,
) -> dict[str, Any]:
    """The fields of an `AccuracyReport`. A class without images has no part in the balanced accuracy."""
    confusion = np.zeros((len(classes),) * 2, int)
    np.add.at(confusion, (labels, guesses), 1)
    counted = {
        "classes": classes,
        "images": len(labels),
        "groups": len(np.unique(groups)),
        "confusion": confusion.tolist(),
    }
    if not len(labels):
        return counted | {"accuracy": None, "interval": (0, 100), "balanced_accuracy": None}
    present, counts = np.unique(labels, return_counts=True)
    share, size = float(np.mean(guesses == labels)), effective_size(groups)
    low, _ = wilson_interval(share, size)
    _, high = wilson_interval(share, UPPER_END_SHARE * size if from_folds else size)
    return counted | {
        "accuracy": 100 * confusion.trace() / len(labels),
        "interval": (low, high),
        "balanced_accuracy": 100 * np.mean(confusion.diagonal()[present] / counts),
    }


def wilson_interval(share: float, size: float) -> tuple[float, float]:
    """At 95%, in percent."""
    z = 1.96
    middle = (share * size + z**2 / 2) / (size + z**2)
    width = z * np.sqrt(share * (1 - share) * size + z**2 / 4) / (size + z**2)
    return float(100 * max(middle - width, 0)), float(100 * min(middle + width, 1))


def effective_size(groups: np.ndarray) -> float:
    """The number of images, if those of a group are always right or wrong together (Kish, 1965)."""
    return float(len(groups) ** 2 / np.square(np.bincount(groups)).sum())

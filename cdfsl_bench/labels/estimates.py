"""What images that were drawn at random say of a pool: a classifier's accuracy, and each class's count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cdfsl_bench.classifier.reports import wilson_interval

# Accuracy rests on the later half of the predictions, since the earlier ones came from fewer labels, or on this many.
FEWEST_JUDGED = 20
# The classifier has learned since those predictions, so the upper end counts only this share of them.
UPPER_END_SHARE = 0.2
DRAWS = 2000
# Made-up checked images of each predicted class: right ones, and wrong ones that are shared among the other classes.
PRIOR_RIGHT, PRIOR_WRONG = 1.0, 0.5


@dataclass(frozen=True)
class Accuracy:
    """In percent, with a 95% interval."""

    percent: float
    low: float
    high: float
    images: int


@dataclass(frozen=True)
class Count:
    """`predicted` counts labels and the classifier's guesses. Without checked images, there is no interval."""

    label: str
    count: int
    low: int | None
    high: int | None
    predicted: int


def running_accuracy(right: Sequence[bool]) -> Accuracy | None:
    """`right` is in the order of the predictions."""
    judged = right[-max(len(right) // 2, FEWEST_JUDGED) :]
    if not len(judged):
        return None
    share = float(np.mean(judged))
    low, _ = wilson_interval(share, len(judged))
    _, high = wilson_interval(share, UPPER_END_SHARE * len(judged))
    return Accuracy(100 * share, low, high, len(judged))


def estimate_counts(
    classes: Sequence[str],
    known: np.ndarray,
    guesses: np.ndarray,
    checked: np.ndarray,
    checked_guesses: np.ndarray,
) -> list[Count]:
    """`known` are the pool's labels, and `guesses` stand for its other images. Each array holds classes' numbers.

    The images that were `checked` at random show how the true classes share each guessed one. Those shares are drawn
    from a Dirichlet, and then the images' classes from them.
    """
    size = len(classes)
    labelled, guessed = (np.bincount(each, minlength=size) for each in (known, guesses))
    plain = (labelled + guessed).tolist()
    if len(guesses) and not len(checked):
        return [Count(name, count, None, None, count) for name, count in zip(classes, plain, strict=True)]
    random, draws = np.random.default_rng(0), np.tile(labelled, (DRAWS, 1))
    # The rarer the errors, the less one of them says of its own pair of classes.
    best, trust = labelled.astype(float), (len(checked) + 1) / ((checked != checked_guesses).sum() + 1)
    for guess in np.flatnonzero(guessed):
        # The last place is for classes that nobody has met yet.
        met = np.bincount(checked[checked_guesses == guess], minlength=size + 1)
        prior = np.full(size + 1, PRIOR_WRONG / size)
        prior[guess] = PRIOR_RIGHT
        draws += random.multinomial(guessed[guess], random.dirichlet(met + prior, DRAWS))[:, :size]
        trusting = met[:size] + trust * (np.arange(size) == guess)
        best += guessed[guess] * trusting / trusting.sum()
    counts = _rounded(best)
    lows, highs = np.quantile(draws, [0.025, 0.975], axis=0, method="nearest")
    return [
        Count(name, int(count), int(min(low, count)), int(max(high, count)), predicted)
        for name, count, low, high, predicted in zip(classes, counts, lows, highs, plain, strict=True)
    ]


def _rounded(values: np.ndarray) -> np.ndarray:
    """To whole numbers with the same sum."""
    whole = np.floor(values + 1e-9).astype(int)
    whole[np.argsort(whole - values, kind="stable")[: round(values.sum()) - whole.sum()]] += 1
    return whole

"""How much a search's score depends on each parameter.

Parameters that moved together share credit. Where several change only with the training, each training counts
once, since its trials are not independent.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MAX_BINS = 8


def isolated_effects(points: Sequence[Mapping[str, Any]], scores: Sequence[float]) -> dict[str, float]:
    """For each parameter, the largest change in the score between two of its values, the others held equal.

    It comes from a least-squares fit with a term for each value. A parameter whose values only ever changed
    together with another's has no such change, and is left out.
    """
    terms: dict[tuple[str, str], int] = {}
    cells = [
        (row, terms.setdefault((name, str(value)), len(terms)))
        for row, point in enumerate(points)
        for name, value in point.items()
    ]
    design = np.zeros((len(points), len(terms)))
    design[tuple(np.transpose(cells))] = 1
    inverse = np.linalg.pinv(design, rcond=1e-9)
    fitted = inverse @ np.array(scores)
    # The trials fix the difference of two terms exactly where these rows are equal.
    unknown = np.eye(len(terms)) - inverse @ design
    effects: dict[str, float] = {}
    for name in dict.fromkeys(name for name, _ in terms):
        own = [column for (each, _), column in terms.items() if each == name]
        for index, column in enumerate(own):
            for other in own[:index]:
                if np.abs(unknown[column] - unknown[other]).max() < 1e-6:
                    effects[name] = max(effects.get(name, 0.0), float(abs(fitted[column] - fitted[other])))
    return effects


def explained_variance(values: Sequence[Any], scores: Sequence[float]) -> float:
    """The share of the scores' variance that lies between groups of values, less what chance would give.

    This is Kelley's epsilon squared. Numbers with many distinct values are grouped by quantile.
    """
    outcome = np.array(scores)
    if all(isinstance(value, int | float) for value in values):
        labels, bins = np.array(values), min(MAX_BINS, max(2, len(values) // 4))
        if len(set(values)) > bins:
            edges = np.quantile(labels, np.linspace(0, 1, bins + 1)[1:-1])
            # A value that many trials share, such as the untouched 1, lies on an edge and is its own group.
            shared = edges[1:][np.diff(edges) == 0]
            labels = 2 * np.searchsorted(edges, labels) + np.isin(labels, shared)
    else:
        labels = np.array([str(value) for value in values])
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) == len(outcome) or np.ptp(outcome) == 0:
        return 0.0
    residuals = outcome - (np.bincount(groups, outcome) / sizes)[groups]
    within = residuals @ residuals / (len(outcome) - len(sizes))
    return max(0.0, float(1 - within / outcome.var(ddof=1)))

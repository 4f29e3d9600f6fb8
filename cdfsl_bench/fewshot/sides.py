"""With `queries: all`: which images may be supports, and which are queries."""

import hashlib
from typing import NamedTuple

import numpy as np


class Sides(NamedTuple):
    """Masks. Without a fixed test split, every image is on both sides."""

    supports: np.ndarray
    queries: np.ndarray
    # The split that the queries are.
    test: str | None

    @property
    def key(self) -> str | None:
        return (
            self.test
            and hashlib.sha256(np.packbits([self.supports, self.queries]).tobytes()).hexdigest()[:32]
        )


def sides_of(splits: np.ndarray) -> Sides:
    """Where `test` has no labels, as in ImageNet, `val` stands in."""
    supports = splits == "train"
    for test in ("test", "val"):
        if supports.any() and (queries := splits == test).any():
            return Sides(supports, queries, test)
    everything = np.ones(len(splits), bool)
    return Sides(everything, everything, None)

"""A pool with some labels: its next round, its suspects and its counts. Images and classes are numbers here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from cdfsl_bench.labels.estimates import Count, estimate_counts
from cdfsl_bench.labels.guessing import NO_CLASS, doubt_of, held_out_logits, logits_from
from cdfsl_bench.labels.picks import pick_images

# A round has about one pick for each class, within these limits, and half as many images at random.
FEWEST_PICKS, MOST_PICKS = 12, 24


@dataclass(frozen=True, eq=False)
class Pool:
    """`labels` has `NO_CLASS` for an image without one, and `at_random` marks the labels of drawn images."""

    points: Tensor
    groups: np.ndarray
    classes: Sequence[str]
    labels: np.ndarray
    at_random: np.ndarray

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.labels != NO_CLASS)

    @cached_property
    def logits(self) -> Tensor:
        return logits_from(
            self.points[self.labelled], self.labels[self.labelled], len(self.classes), self.points
        )

    @cached_property
    def guesses(self) -> np.ndarray:
        return self.logits.argmax(dim=1).numpy() if len(self.labelled) else self.labels

    def next_round(self, order: np.ndarray, skipped: np.ndarray) -> tuple[list[int], list[int]]:
        """The picks, and the images that are drawn at random: the next ones in `order`."""
        count = min(max(len(self.classes), FEWEST_PICKS), MOST_PICKS)
        is_open = (self.labels == NO_CLASS) & ~skipped
        drawn = order[is_open[order]][: count // 2]
        is_open[drawn] = False
        return self.picks(count, is_open), drawn.tolist()

    def picks(self, count: int, is_open: np.ndarray) -> list[int]:
        """From groups without a label, for as long as there are any."""
        of_new_groups = is_open & ~np.isin(self.groups, self.groups[self.labelled])
        allowed = of_new_groups if of_new_groups.any() else is_open
        return pick_images(
            self.points, count, self.groups, allowed, self.points[self.labelled], doubt_of(self.logits)
        )

    def suspects(self) -> list[tuple[int, int]]:
        """The labelled images that the others take for another class, each with that class. The surest come first."""
        if not len(self.labelled):
            return []
        labels, rows = self.labels[self.labelled], np.arange(len(self.labelled))
        logits = self._held_out(rows, self.groups[self.labelled])
        own, found = logits[rows, labels], np.flatnonzero(np.isfinite(logits[rows, labels]))
        lead = logits[found].max(axis=1) - own[found]
        found = found[np.argsort(-lead, kind="stable")][: np.count_nonzero(lead)]
        return [(int(self.labelled[row]), int(logits[row].argmax())) for row in found]

    def counts(self) -> list[Count]:
        """A drawn image stands for those without a label, so it is guessed as if it had none."""
        if not len(self.labelled):
            return []
        labels = self.labels[self.labelled]
        drawn = np.flatnonzero(self.at_random[self.labelled])
        guessed = self._held_out(drawn, self.labelled).argmax(axis=1)
        return estimate_counts(
            self.classes, labels, self.guesses[self.labels == NO_CLASS], labels[drawn], guessed
        )

    def _held_out(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        examples, labels = self.points[self.labelled], self.labels[self.labelled]
        return held_out_logits(examples, labels, len(self.classes), rows, groups).numpy()

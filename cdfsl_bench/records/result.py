"""A result: what one method scored under one protocol."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from cdfsl_bench.records.base import Record, key_of
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.seen import Use

# What `evaluate` calls a method that is no stored row and not the untouched backbone.
UNNAMED = "custom"
# An entry's `selection`, beside the rules: scored on images that it has seen, or chosen on other sets than this.
LEAKED, OTHER_DATA = "not-held-out", "other-data"
# What a row saw of its target besides the supports: nothing, other images, their labels too, or the scored images.
Access = Literal["none", "images", "labels", "leaked"]
ACCESSES: tuple[Access, ...] = ("none", "images", "labels", "leaked")


@dataclass(frozen=True, eq=False)
class Scores:
    """Accuracy in percent for each episode: enough to work out both intervals and any paired difference.

    episodes: (episodes,) on the whole pool
    halves: (halves, episodes a half) on random half-pools; None where they could not be scored
    """

    episodes: np.ndarray
    halves: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Result:
    method: Method
    protocol: Protocol
    scores: Scores
    episodes_hash: str
    per_class: dict[str, float]
    # Package versions, device and batch size: recorded, never hashed.
    environment: dict[str, str]
    # Why `scores.halves` is None.
    no_halves_reason: str | None = None
    # By a query's class, how often it was given each class; counts of 0 are left out. Not every result has one.
    confusion: dict[str, dict[str, int]] | None = None
    # What one episode takes with nothing cached: the pass over its images, and its head or fine-tuning.
    seconds: float | None = None

    @property
    def key(self) -> str:
        return result_key(self.method, self.protocol)


class Entry(Record):
    """What a sweep says about a result: two sweeps, or two rows of one, may name the same result."""

    name: str
    dataset: str
    data: Data
    role: Literal["target", "source"] = "target"
    # `report` and `report-classes` are what held-out-images and held-out-classes keep from a search.
    pool: Literal["all", "report", "report-classes"] = "all"
    # What its method has seen, each use with its overlap with this pool.
    seen: tuple[Use, ...] = ()
    # The uses, by any row of its table, whose images were taken out of the pool.
    left_out: tuple[Use, ...] = ()
    # `seen` in a word: a selection rule, `LEAKED`, or `OTHER_DATA` with the sets in `tuned_on`.
    selection: str | None = None
    tuned_on: str | None = None
    trial_id: int | None = None
    # How many labelled target images the row's training, search or metric used, besides the episodes' supports.
    labels: int | None = None
    # For a row that `vary` made: {"method": the name in the sweep file, "values": {option: value}}.
    varied: dict[str, Any] | None = None
    # The method's assumptions, printed under the table.
    note: str | None = None
    data_notes: tuple[str, ...] = ()
    # The benchmark sets of which the pool and the training data are whole, standard copies.
    standard: str | None = None
    standard_source: str | None = None

    @property
    def searched(self) -> bool:
        """Whether a search chose its method. A learned metric has a `selection` too."""
        return any(use.by == "search" for use in self.seen)

    @property
    def access(self) -> Access:
        overlaps = {use.overlap for use in self.seen}
        if "scored" in overlaps:
            return "leaked"
        if any(use.overlap == "target" and use.labelled for use in self.seen):
            return "labels"
        return "images" if "target" in overlaps else "none"


# In place of a study, for an accuracy on the source's validation classes.
ON_SOURCE = "source"


class Epoch(Record):
    """A training's figures after an epoch, which counts from 1."""

    epoch: int
    # The mean over its steps.
    loss: float
    # Few-shot accuracy in percent, by study. Without a search, there may be one `ON_SOURCE`.
    accuracy: dict[str, float]
    seconds: float


@dataclass(frozen=True)
class Artifact:
    """`content` may hold a "caption", and a "table": {"columns": [text], "rows": [[text, number or None]]}."""

    kind: Literal["overlay", "analysis", "faithfulness"]
    name: str
    content: dict[str, Any] = field(default_factory=dict)
    png: bytes | None = None


def result_key(method: Method, protocol: Protocol) -> str:
    return key_of(method.key, protocol.key)

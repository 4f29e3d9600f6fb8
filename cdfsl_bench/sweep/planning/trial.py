"""A trial as it is proposed, and as the driver hands it to a worker."""

from dataclasses import dataclass
from typing import NamedTuple

from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Method, Readout
from cdfsl_bench.records.text import trial_name
from cdfsl_bench.sweep.planning.dimensions import Dimension, Point


class Proposal(NamedTuple):
    point: Point
    # The blocks whose input is worth keeping while it runs.
    keep: tuple[int, ...] = ()
    # Whether its temperatures are only where a gradient fit starts.
    fits: bool = False


@dataclass(frozen=True)
class TrialWork:
    study: str
    number: int
    # One for each training seed.
    methods: tuple[Method, ...]
    # The rollout whose faithfulness is the score; None where the score is accuracy.
    rollout: Readout | None = None
    keep: tuple[int, ...] = ()
    prune_below: float | None = None
    # Unless None, the pass also gives these parts, and goes to the disk for other trials and rows to read.
    shared_parts: frozenset[Part] | None = None
    # The temperatures to fit by gradient before the trial is scored.
    to_fit: tuple[Dimension, ...] = ()

    @property
    def name(self) -> str:
        return trial_name(self.study, self.number)

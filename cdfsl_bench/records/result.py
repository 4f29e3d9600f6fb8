"""A result: what one method scored under one protocol."""

from dataclasses import dataclass

import numpy as np

from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol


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

    @property
    def key(self) -> str:
        return result_key(self.method, self.protocol)


def result_key(method: Method, protocol: Protocol) -> str:
    return key_of(method.key, protocol.key)

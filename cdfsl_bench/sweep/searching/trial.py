"""A trial as the driver hands it to a worker."""

from dataclasses import dataclass

from cdfsl_bench.records.method import Method, Readout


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

    @property
    def name(self) -> str:
        return f"{self.study} trial {self.number}"

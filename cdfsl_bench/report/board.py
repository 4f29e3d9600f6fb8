"""A leaderboard: rows of methods, columns of protocols, and a cell where the two meet."""

import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Artifact, Scores
from cdfsl_bench.stats.intervals import Estimate
from cdfsl_bench.store.sweeps import EVALUATE

Kind = Literal["inductive", "transductive", "fine-tuned"]
KINDS: tuple[Kind, ...] = ("inductive", "transductive", "fine-tuned")


@dataclass(frozen=True)
class Row:
    """`label` is the name, and where two rows share a name, also what tells them apart."""

    name: str
    label: str
    kind: Kind


@dataclass(frozen=True, eq=False)
class Column:
    """One data set under one protocol. `label` is unique among the columns with these ways and shots."""

    dataset: str
    label: str
    protocol: Protocol
    protocol_key: str
    role: str
    pool: str
    standard: str | None
    data_notes: tuple[str, ...]
    # How many winners of held-out-images searches, in any sweep, were scored on this pool.
    consulted: int

    @property
    def title(self) -> str:
        name = f"{self.label} (source)" if self.role == "source" else self.label
        return f"{name}, {self.protocol.ways}-way {self.protocol.shots}-shot"


@dataclass(eq=False)
class Cell:
    """One method under one protocol, as the mean over its training seeds."""

    row: Row
    column: Column
    # The first seed's.
    method: Method
    scores: Scores
    accuracy: Estimate
    episodes_hash: str
    per_class: dict[str, float]
    # One of each for every training seed.
    entry_ids: tuple[int, ...]
    result_keys: tuple[str, ...]
    seed_accuracies: tuple[float, ...]
    selection: str | None
    trial_id: int | None
    note: str | None
    no_halves_reason: str | None
    standard_source: str | None
    # The row that `delta` is against, by label; None where this protocol has no such row.
    baseline: str | None = None
    delta: Estimate | None = None
    # A tuned cell's paired differences to the rows that its verdict names.
    comparisons: dict[str, Estimate] = field(default_factory=dict)
    # The tie group, from 1, among the column's shown rows of the same kind.
    group: int = 1
    # In group 1, with a rival to be compared with and an interval to compare by.
    best: bool = False

    @property
    def compared(self) -> bool:
        """Whether `delta` is to another row. The baseline's own is zero."""
        return self.baseline not in (None, self.row.label)

    @property
    def seed_sd(self) -> float | None:
        return statistics.stdev(self.seed_accuracies) if len(self.seed_accuracies) > 1 else None

    def record(self) -> dict[str, Any]:
        protocol, delta = self.column.protocol, self.delta
        return {
            "method": self.row.name,
            "dataset": self.column.dataset,
            "ways": protocol.ways,
            "shots": protocol.shots,
            "queries": protocol.queries,
            "episodes": len(self.scores.episodes),
            "episodes_hash": self.episodes_hash,
            "accuracy": self.accuracy.mean,
            "ci_episodes": self.accuracy.ci_episodes,
            "ci_data": self.accuracy.ci_data,
            "selection": self.selection,
            "delta": delta.mean if delta else None,
            "delta_ci": delta.ci_data if delta else None,
            "delta_ci_episodes": delta.ci_episodes if delta else None,
            "baseline": self.baseline,
            "kind": self.row.kind,
            "tie_group": self.group,
            "role": self.column.role,
            "pool": self.column.pool,
            "protocol": self.column.protocol_key,
            "model": self.method.backbone.model,
            "image_size": self.method.backbone.image_size,
            "seeds": len(self.seed_accuracies),
            "seed_sd": self.seed_sd,
            "options": self.method.options(),
            "per_class": self.per_class,
        }


@dataclass(frozen=True)
class Average:
    """A row's mean over all targets at one shot count. It spans protocols, so it has no tie group."""

    row: Row
    shots: int
    cells: tuple[Cell, ...]
    accuracy: Estimate
    delta: Estimate | None


@dataclass(frozen=True, eq=False)
class Leaderboard:
    name: str
    run: int
    status: str
    # The name of the row that differences are against.
    baseline: str
    # By kind, then in the order of `methods` or of the store.
    rows: list[Row]
    # Targets, then the source.
    columns: list[Column]
    cells: list[Cell]
    averages: list[Average]
    faithfulness: list[Artifact]

    @property
    def title(self) -> str:
        return self.name if self.name == EVALUATE else f"{self.name}@{self.run}"

    def cell(self, row: Row, column: Column) -> Cell | None:
        return self._places.get((row, column))

    def average(self, row: Row, shots: int) -> Average | None:
        return next((each for each in self.averages if (each.row, each.shots) == (row, shots)), None)

    def records(self) -> list[dict[str, Any]]:
        """One for each method, data set and protocol; accuracy in percent, intervals as 95% half-widths."""
        return [cell.record() for cell in self.cells]

    @cached_property
    def _places(self) -> dict[tuple[Row, Column], Cell]:
        return {(cell.row, cell.column): cell for cell in self.cells}

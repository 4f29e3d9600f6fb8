"""A leaderboard: rows of methods, columns of protocols, and a cell where the two meet."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from cdfsl_bench.records.data import Prompts
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import ACCESSES, Access, Artifact, Entry
from cdfsl_bench.stats.intervals import Estimate
from cdfsl_bench.stats.seeds import Replicates

Kind = Literal["inductive", "transductive", "fine-tuned"]
Scope = Literal["sweep", "evaluate", "store"]
KINDS: tuple[Kind, ...] = ("inductive", "transductive", "fine-tuned")


@dataclass(frozen=True)
class Row:
    """`label` is the name, and where two rows share a name, also what tells them apart.

    A later result can change a label, so links use `key`.
    """

    name: str
    label: str
    key: str
    kind: Kind
    access: Access
    # Whether it was told the classes' names.
    names: bool = False

    @property
    def ranked_among(self) -> str:
        """Rows are ranked only against those that had the same information."""
        extra = {
            "none": "",
            "images": ", with unlabelled target images",
            "labels": ", with target labels",
            "leaked": ", scored on its tuning images",
        }
        return self.kind + (", with class names" if self.names else "") + extra[self.access]

    @property
    def mark(self) -> str:
        return {"labels": "†", "leaked": "‡"}.get(self.access, "") + ("§" if self.names else "")

    @property
    def precedence(self) -> tuple[bool, bool, int, int]:
        return self.access == "leaked", self.names, KINDS.index(self.kind), ACCESSES.index(self.access)


class Setting(NamedTuple):
    """How a column tests, apart from its images. Whether groups are kept apart follows from those."""

    ways: int | str
    shots: int
    queries: int | str
    query_shares: str
    episodes: int
    seed: int
    pool: str


@dataclass(frozen=True, eq=False)
class Column:
    """One data set's episodes. `label` is unique among the columns with these ways and shots."""

    dataset: str
    label: str
    # The first row's. Unless `one_size`, other rows' differ from it in their image size.
    protocol: Protocol
    episodes_key: str
    one_size: bool
    role: str
    pool: str
    standard: str | None
    data_notes: tuple[str, ...]
    # How many winners of searches that used target labels, in any sweep, were scored on this pool.
    looks: int
    # The flags of `evaluate` that bring a result from these images' other episodes to this column.
    flags_to_join: tuple[str, ...]

    @cached_property
    def setting(self) -> Setting:
        sampling = self.protocol.model_dump(include=set(Setting._fields) - {"pool"})
        return Setting(**sampling, pool=self.pool)

    @property
    def title(self) -> str:
        name = f"{self.label} (source)" if self.role == "source" else self.label
        return f"{name}, {self.protocol.shape}"


class Comparison(NamedTuple):
    """A paired difference to another row, with that row's label and its place in the ladder."""

    rival: str
    step: str | None
    gap: Estimate


@dataclass(eq=False)
class Cell:
    """One method on one column's episodes, as the mean over its training seeds."""

    row: Row
    column: Column
    # The first seed's.
    entry: Entry
    method: Method
    # What `options` are told from.
    base: Method
    # Its place in the verdict's ladder, if it has one.
    step: str | None
    # The runs that have stored it.
    origins: tuple[str, ...]
    # Other names that sweeps have given this very method.
    aliases: tuple[str, ...]
    runs: Replicates
    accuracy: Estimate
    protocol_key: str
    episodes_hash: str
    per_class: dict[str, float]
    # One of each for every training seed.
    entry_ids: tuple[int, ...]
    seed_accuracies: tuple[float, ...]
    no_halves_reason: str | None
    # What its text tower read, if it has one.
    prompts: Prompts | None
    # Of one episode with nothing cached, where that was measured.
    seconds: float | None
    # The file that it came in, if it was scored elsewhere.
    imported: str | None
    # The row that `delta` is against; None where these episodes have no such row.
    baseline: Row | None = None
    baseline_entry_id: int | None = None
    # Whether that is another row. The baseline's own `delta` is zero.
    compared: bool = False
    delta: Estimate | None = None
    seed_deltas: list[float] | None = None
    # To the rows that the verdict and its ladder name.
    comparisons: list[Comparison] = field(default_factory=list)
    # The tie group, from 1, among the column's shown rows of the same heading.
    group: int = 1
    # In group 1, with a rival to be compared with and an interval to compare by.
    best: bool = False

    @property
    def episodes(self) -> int:
        return len(self.runs.mean.episodes)

    @property
    def options(self) -> dict[str, Any]:
        return options_of(self.method, self.base)

    @property
    def seed_sd(self) -> float | None:
        return float(np.std(self.seed_accuracies, ddof=1)) if len(self.seed_accuracies) > 1 else None

    def record(self) -> dict[str, Any]:
        protocol, delta = self.column.protocol, self.delta
        return {
            "label": self.row.label,
            "method": self.row.name,
            "dataset": self.column.dataset,
            "ways": protocol.ways,
            "shots": protocol.shots,
            "queries": protocol.queries,
            "episodes": self.episodes,
            "episodes_hash": self.episodes_hash,
            "accuracy": self.accuracy.mean,
            "ci_episodes": self.accuracy.ci_episodes,
            "ci_data": self.accuracy.ci_data,
            "selection": self.entry.selection,
            "delta": delta.mean if delta else None,
            "delta_ci": delta.ci_data if delta else None,
            "delta_ci_episodes": delta.ci_episodes if delta else None,
            "baseline": self.baseline.label if self.baseline else None,
            "kind": self.row.kind,
            "tie_group": self.group,
            "role": self.column.role,
            "pool": self.column.pool,
            "protocol": self.protocol_key,
            "model": self.method.backbone.model,
            "image_size": self.method.backbone.image_size,
            "seeds": len(self.seed_accuracies),
            "seed_sd": self.seed_sd,
            "options": self.options,
            "per_class": self.per_class,
            "row": self.row.key,
            "origins": list(self.origins),
            "also_named": list(self.aliases),
            "episodes_key": self.column.episodes_key,
            "ranked_among": self.row.ranked_among,
            "uses_target_labels": self.row.access in ("labels", "leaked"),
            "uses_names": self.method.uses_names,
            "parameters": self.method.backbone.parameters,
            "seconds": self.seconds,
            "labels": self.entry.labels,
            "tuned_on": self.entry.tuned_on,
            "imported": self.imported,
            "varied": self.entry.varied,
            "training_seeds": list(self.runs.by_seed),
            "seed_accuracies": list(self.seed_accuracies),
            "seed_deltas": self.seed_deltas,
            "delta_ci_seeds": delta.ci_seeds if delta and delta.ci_data is not None else None,
        }


@dataclass(frozen=True)
class Average:
    """A row's mean over all targets of one setting. It spans sets of episodes, so it has no tie group."""

    row: Row
    setting: Setting
    cells: tuple[Cell, ...]
    accuracy: Estimate
    delta: Estimate | None


@dataclass(frozen=True)
class Offer:
    """What a reader can filter by, and what the view's limits have left out."""

    # Shown or not.
    rows: list[Row]
    # The keys of the rows that the view names.
    chosen: frozenset[str]
    # Everything that picks a row.
    addresses: frozenset[str]
    datasets: list[str]
    # By key, such as 5x1, each one's title.
    shapes: dict[str, str]
    shape: str | None
    rows_below: int
    older_results: int


@dataclass(frozen=True, eq=False)
class Table:
    """What every view of results shows. `panels` lays it out, and each format only writes that down."""

    title: str
    scope: Scope
    status: str
    # The label of the row that differences are against, or its name where several rows stand in.
    baseline: str
    # By heading, then in the order of `methods` or of the store.
    rows: list[Row]
    # Targets, then the source.
    columns: list[Column]
    cells: list[Cell]
    offer: Offer
    # As in a `View`.
    sort: str | None
    ascending: bool
    averages: list[Average]
    faithfulness: list[Artifact]

    def cell(self, row: Row, column: Column) -> Cell | None:
        return self._places.get((row, column))

    def average(self, row: Row, setting: Setting) -> Average | None:
        return next((each for each in self.averages if (each.row, each.setting) == (row, setting)), None)

    def records(self) -> list[dict[str, Any]]:
        """One for each method, data set and protocol; accuracy in percent, intervals as 95% half-widths."""
        return [cell.record() for cell in self.cells]

    @cached_property
    def _places(self) -> dict[tuple[Row, Column], Cell]:
        return {(cell.row, cell.column): cell for cell in self.cells}

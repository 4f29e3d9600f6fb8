"""The export format: a zip of `sweep.json`, and of the scores, pictures, lists of images and weights that it leads to.

A released format keeps opening. Whatever an older reader would misread or refuse needs a new `FORMAT_VERSION`.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NaiveDatetime, model_validator

from cdfsl_bench.records.base import Record, key_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import EpisodeCount, Protocol, Selection
from cdfsl_bench.records.result import LEAKED, OTHER_DATA, Entry, Epoch, result_key
from cdfsl_bench.records.seen import Use
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.records.values import Precision, Seed
from cdfsl_bench.store.sweeps import EVALUATE

FORMAT_VERSION = 3
MANIFEST = "sweep.json"
# Unpacked. Weights are never compressed and never held in memory, so they need no limit.
MAX_MANIFEST_MIB, MAX_CONTENT_MIB = 128, 1024

Count = Annotated[int, Field(ge=0, lt=2**31)]


class ExportedTrial(Record):
    study: str
    number: Count
    params: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"]
    score: float | None
    early_score: float | None
    final_score: float | None
    curve: list[float] | None
    error: str | None
    seconds: float | None
    # A `weights_key` among the manifest's trainings.
    training: str | None = None


class ExportedTraining(Record):
    weights_key: Annotated[str, Field(max_length=32)]
    name: str
    seed: Seed
    settings: dict[str, Any]
    state: Literal["waiting", "running", "complete", "stopped", "diverged", "failed"]
    epochs: Count
    figures: list[Epoch]
    studies: list[str]
    stopped_for: list[str]
    error: str | None

    @model_validator(mode="after")
    def _check_figures(self) -> Self:
        if not all(1 <= each.epoch <= self.epochs for each in self.figures):
            raise ValueError("a training has figures for an epoch that it lacks.")
        return self


class ExportedResult(Record):
    """Its scores are little-endian float32: one for each episode, then the half-pools' row by row."""

    method: Method
    protocol: Protocol
    episodes: EpisodeCount
    halves: tuple[EpisodeCount, EpisodeCount] | None
    episodes_hash: Annotated[str, Field(max_length=32)]
    per_class: dict[str, float]
    confusion: dict[str, Annotated[dict[str, Annotated[int, Field(ge=1)]], Field(min_length=1)]] | None
    environment: dict[str, str]
    no_halves_reason: str | None
    seconds: Annotated[float, Field(gt=0)] | None = None


class Varied(Record):
    method: str
    values: Annotated[dict[str, Any], Field(min_length=1)]


class ExportedEntry(Record):
    """`entry.trial_id` counts in the manifest's own list of trials, from 0."""

    entry: Entry
    result: str
    current: bool
    position: Count

    @model_validator(mode="after")
    def _check_entry(self) -> Self:
        if self.entry.selection not in (None, *get_args(Selection), LEAKED, OTHER_DATA):
            raise ValueError(f"{self.entry.selection!r:.80} is no selection rule.")
        if self.entry.varied is not None:
            Varied.checked(self.entry.varied)
        return self


class StoredTable(Record):
    columns: list[str]
    rows: list[list[str | float | None]]

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("a table's row does not fit its columns.")
        return self


class ExportedArtifact(Record):
    kind: Literal["overlay", "analysis", "faithfulness"]
    name: str
    content: dict[str, Any]
    has_picture: bool

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if "table" in self.content:
            StoredTable.checked(self.content["table"])
        if not isinstance(self.content.get("caption", ""), str):
            raise ValueError("a caption is no text.")
        return self


class Manifest(Record):
    format: int
    name: str
    spec: dict[str, Any]
    status: Literal["finished", "interrupted", "failed"]
    precision: Precision | None
    created: NaiveDatetime
    trials_asked: Count
    trials: list[ExportedTrial]
    trainings: tuple[ExportedTraining, ...] = ()
    results: dict[str, ExportedResult]
    entries: list[ExportedEntry]
    artifacts: list[ExportedArtifact]

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.name != EVALUATE:
            SweepSpec.checked(self.spec | {"name": self.name}, "its sweep file: ")
        for key, result in self.results.items():
            if key != result_key(result.method, result.protocol):
                raise ValueError(f"result {key:.32} is not that of its method and protocol.")
        if {each.result for each in self.entries} != self.results.keys():
            raise ValueError("its rows and its results do not match.")
        if not {each.entry.trial_id for each in self.entries} <= {None, *range(len(self.trials))}:
            raise ValueError("a row names a trial that it lacks.")
        if len({(each.study, each.number) for each in self.trials}) < len(self.trials):
            raise ValueError("it holds a trial twice.")
        trained = {each.weights_key for each in self.trainings}
        if len(trained) < len(self.trainings):
            raise ValueError("it holds a training twice.")
        if not {each.training for each in self.trials} <= {None, *trained}:
            raise ValueError("a trial names a training that it lacks.")
        return self

    @property
    def content_key(self) -> str:
        """Equal for copies of one run, however many stores they have been through."""
        derived: Any = {"format": True, "results": True, "entries": {"__all__": {"entry": {"seen"}}}}
        return key_of(self.model_dump(mode="json", exclude=derived, exclude_defaults=True))

    def uses(self) -> list[Use]:
        return [use for each in self.entries for use in (*each.entry.seen, *each.entry.left_out)]

    def weights(self) -> dict[str, str]:
        """The files under `checkpoints/` that its rows need, each with the name of a row that does."""
        needed: dict[str, str] = {}
        for each in self.entries:
            method = self.results[each.result].method
            if method.training:
                needed.setdefault(f"trained/{method.weights_key}.safetensors", each.entry.name)
            if method.metric:
                needed.setdefault(f"metrics/{method.metric_key}.safetensors", each.entry.name)
        return needed


def scores_member(key: str) -> str:
    return f"scores/{key}.f32"


def picture_member(number: int) -> str:
    return f"pictures/{number}.png"


def seen_member(key: str) -> str:
    return f"seen/{key}.images"

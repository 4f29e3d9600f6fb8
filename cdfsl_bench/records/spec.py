"""A sweep file's contents, checked as far as can be done without the data or the model."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from cdfsl_bench.records.base import Record, as_list
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS, TRAINING_OPTIONS, Options
from cdfsl_bench.records.plugins import PluginName
from cdfsl_bench.records.protocol import (
    REPORT_POOLS,
    EpisodeCount,
    Groups,
    Pool,
    Queries,
    QueryShares,
    Selection,
    Shots,
    Ways,
)
from cdfsl_bench.records.schema import record_of
from cdfsl_bench.records.space import Space
from cdfsl_bench.records.values import Count, Seed

BUILT_IN_ROWS = ("pretrained", "source-baseline", "target-baseline", "paper", "untuned", "tuned")


class BackboneSpec(record_of({name: OPTIONS[name] for name in BACKBONE_OPTIONS})):  # type: ignore[misc]
    """What every row runs on, unless it names its own."""


class SourceSpec(record_of({name: OPTIONS[name] for name in TRAINING_OPTIONS})):  # type: ignore[misc]
    data: Data
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(as_list), Field(min_length=1)] = (0,)
    images_per_class: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else value


class ProtocolSpec(Record):
    ways: Ways = 5
    shots: Annotated[tuple[Shots, ...], BeforeValidator(as_list), Field(min_length=1)] = (1, 5)
    queries: Queries = 15
    episodes: EpisodeCount = 2000
    seed: Seed = 0
    query_shares: QueryShares = "balanced"
    # `auto` keeps groups apart, except in a whole benchmark set, whose published protocol does not.
    groups: Literal["auto", Groups] = "auto"
    # The whole of each target, or what a held-out-images or held-out-classes search never sees.
    pool: Pool = "all"


class MethodSpec(Options):
    trained: bool | None = None
    note: str | None = None
    # A file from `results --winner`, with what the search saw that chose these settings.
    seen: str | None = None
    # For an option, or a key inside one such as `hook.share`: the values that each make a row.
    vary: dict[str, Annotated[tuple[JsonValue, ...], BeforeValidator(as_list), Field(min_length=1)]] = Field(
        default_factory=dict
    )

    @field_validator("vary", mode="before")
    @classmethod
    def _join_nested_keys(cls, vary: Any) -> Any:
        """`--set` writes `hook.share` as a key inside a key."""
        if not isinstance(vary, dict):
            raise ValueError("needs a list of values for an option, such as {abandonment: [0, 0.5]}.")
        joined: dict[str, Any] = {}
        for name, values in vary.items():
            nested = isinstance(values, dict)
            joined |= (
                {f"{name}.{key}": each for key, each in values.items()} if nested else {str(name): values}
            )
        return json.loads(json.dumps(joined, default=str))


class SearchSpec(Record):
    UNHASHED = frozenset({"trials", "trainings"})

    space: Space
    trials: Annotated[int, Field(ge=1, le=100_000)] = 30
    # The most checkpoints that all studies together may ask for.
    trainings: Count | None = None
    scheduler: Literal["asha"] | None = None
    selection: Selection = "held-out-images"
    objective: Literal["accuracy", "faithfulness"] = "accuracy"
    sampler: Literal["blockwise", "tpe", "gp", "random", "grid", "gradient"] = "blockwise"
    images_per_class: Count = 100
    episodes: EpisodeCount = 2000
    # A trial stops if it is this many points behind the best on a third of the pool.
    prune_margin: Annotated[float, Field(ge=0)] | None = None
    finalists: Annotated[int, Field(ge=0)] = 0


class Resources(Record):
    """None leaves the choice to the sweep, which looks at the cluster."""

    cpus_per_trial: Annotated[float, Field(gt=0)] | None = None
    gpus_per_trial: Annotated[float, Field(ge=0, le=1)] | None = None
    cpus_per_training: Annotated[float, Field(gt=0)] | None = None
    gpus_per_training: Annotated[float, Field(ge=0, le=1)] | None = None
    max_concurrent_trials: Count | None = None
    memory_gb: Annotated[float, Field(ge=0)] | None = None
    # Progress is a batch of images, a training step or a chunk of episodes, which take minutes at worst.
    timeout_minutes: Annotated[float, Field(gt=0)] = 60


class SweepSpec(Record):
    SKIPS_NULLS = True

    name: str
    backbone: BackboneSpec = BackboneSpec()
    source: SourceSpec | None = None
    targets: Annotated[tuple[Data, ...], BeforeValidator(as_list)] = ()
    protocol: ProtocolSpec = ProtocolSpec()
    method: MethodSpec = MethodSpec()
    methods: dict[str, MethodSpec] = Field(default_factory=dict)
    search: SearchSpec | None = None
    resources: Resources = Resources()
    callbacks: Annotated[tuple[PluginName, ...], BeforeValidator(as_list)] = ()

    @field_validator("name", mode="before")
    @classmethod
    def _check_name(cls, name: Any) -> str:
        if not isinstance(name, str | int | float) or not re.fullmatch(r"[^@:\x00-\x1f]{1,100}", str(name)):
            raise ValueError('must be 1 to 100 characters without "@" or ":", which pick a run and a row.')
        if name == "evaluate":
            raise ValueError('"evaluate" holds the results of that command. Choose another name.')
        return str(name)

    @field_validator("methods", mode="before")
    @classmethod
    def _check_method_names(cls, methods: Any) -> Any:
        if not isinstance(methods, dict):
            return methods
        for name in methods:
            if name in BUILT_IN_ROWS:
                raise ValueError(f'"{name}" is a built-in row. Choose another name.')
            if not re.fullmatch(r"[^,\x00-\x1f]{1,100}", str(name)):
                raise ValueError(f"{name!r} must be 1 to 100 characters without a comma.")
        return {str(name): {} if method is None else method for name, method in methods.items()}

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.search and self.protocol.pool not in ("all", REPORT_POOLS.get(self.search.selection)):
            raise ValueError(f"{self.search.selection} chooses what it reports on. Remove protocol.pool.")
        if self.method.vary:
            raise ValueError("vary makes rows, so it belongs to a named method. Move it under `methods`.")
        return self

    @property
    def report_pool(self) -> Pool:
        return REPORT_POOLS.get(self.search.selection, "all") if self.search else self.protocol.pool

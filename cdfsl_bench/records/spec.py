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
    ALL,
    REPORT_POOLS,
    EpisodeCount,
    Groups,
    Pool,
    Queries,
    QueryShares,
    Sampling,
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
    data: Annotated[Data, Field(description="Its train split is trained on.")]
    seeds: Annotated[
        tuple[Seed, ...],
        BeforeValidator(as_list),
        Field(min_length=1, description="A training for each. Rows are their mean."),
    ] = (0,)
    images_per_class: Annotated[Count | None, Field(description="Train on fewer.")] = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"data": value} if isinstance(value, str) else value


class ProtocolSpec(Record):
    ways: Annotated[
        tuple[Ways, ...],
        BeforeValidator(as_list),
        Field(min_length=1, description="Classes in an episode, or all."),
    ] = (5,)
    shots: Annotated[
        tuple[Shots, ...],
        BeforeValidator(as_list),
        Field(min_length=1, description="Supports of each class."),
    ] = (1, 5)
    queries: Annotated[Queries, Field(description="Of each class, or all.")] = 15
    episodes: Annotated[EpisodeCount, Field(description="For each result.")] = 2000
    seed: Annotated[Seed, Field(description="Draws the episodes and splits the pools.")] = 0
    query_shares: Annotated[QueryShares, Field(description="Or dirichlet.")] = "balanced"
    groups: Annotated[
        Literal["auto", Groups],
        Field(description="apart or ignored. auto is apart, except in a whole benchmark set."),
    ] = "auto"
    pool: Annotated[
        Pool, Field(description="Or report or report-classes: what a held-out search never sees.")
    ] = "all"

    def samplings(self) -> list[Sampling]:
        shared = self.model_dump(exclude={"ways", "shots", "pool", "groups"})
        return [
            Sampling.checked(shared | {"ways": ways, "shots": shots}, "protocol: ")
            for ways in self.ways
            for shots in self.shots
        ]


class MethodSpec(Options):
    trained: Annotated[
        bool | None, Field(description="false skips source training, and true trains a checkpoint further.")
    ] = None
    note: Annotated[str | None, Field(description="Printed under the table.")] = None
    seen: Annotated[str | None, Field(description="The .seen file from `results --winner`.")] = None
    metric: Annotated[
        Literal["unlabelled", "learned"] | None,
        Field(description="unlabelled or learned, from one half of the target. Only under `methods`."),
    ] = None
    vary: Annotated[
        dict[str, Annotated[tuple[JsonValue, ...], BeforeValidator(as_list), Field(min_length=1)]],
        Field(description="An option's values, which each make a row."),
    ] = Field(default_factory=dict)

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

    space: Annotated[Space, Field(description="The dimensions.")]
    trials: Annotated[int, Field(ge=1, le=100000, description="For each study, pruned ones included.")] = 30
    trainings: Annotated[
        Count | None, Field(description="The most checkpoints for all studies together.")
    ] = None
    scheduler: Annotated[Literal["asha"] | None, Field(description="asha ends weak trainings early.")] = None
    selection: Annotated[Selection, Field(description="What the search sees.")] = "held-out-images"
    objective: Annotated[Literal["accuracy", "faithfulness"], Field(description="Or faithfulness.")] = (
        "accuracy"
    )
    sampler: Annotated[
        Literal["blockwise", "tpe", "gp", "random", "grid", "gradient"],
        Field(description="Or gradient, tpe, gp, random or grid."),
    ] = "blockwise"
    images_per_class: Annotated[Count, Field(description="The most in a search pool.")] = 100
    episodes: Annotated[EpisodeCount, Field(description="For each trial and shot count.")] = 2000
    prune_margin: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Field(description="Stops a trial this many points behind the best on a third of the pool."),
    ] = None
    finalists: Annotated[
        int,
        Field(ge=0, description="The best trials compete again, on search images that they have not met."),
    ] = 0


class Resources(Record):
    """None leaves the choice to the sweep, which looks at the cluster."""

    cpus_per_trial: Annotated[
        Annotated[float, Field(gt=0)] | None,
        Field(description="1, or for gradient on CPUs a share of the cores, up to 8. Also for reports."),
    ] = None
    gpus_per_trial: Annotated[
        Annotated[float, Field(ge=0, le=1)] | None,
        Field(description="1 if there is a GPU. A fraction shares one."),
    ] = None
    cpus_per_training: Annotated[
        Annotated[float, Field(gt=0)] | None, Field(description="1 with a GPU, or else a share of the cores.")
    ] = None
    gpus_per_training: Annotated[
        Annotated[float, Field(ge=0, le=1)] | None, Field(description="1 if there is a GPU.")
    ] = None
    max_concurrent_trials: Annotated[
        Count | None, Field(description="By default as many as fit. With fewer, proposals learn more.")
    ] = None
    memory_gb: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Field(description="For a worker's activations: 1, or 40% of its share of a GPU."),
    ] = None
    timeout_minutes: Annotated[
        float, Field(gt=0, description="For one batch, training step or chunk of episodes.")
    ] = 60
    wait_minutes: Annotated[
        float, Field(ge=0, description="For a worker, while the cluster has none that fits.")
    ] = 30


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
        one_shape = len(self.protocol.ways) == 1 and ALL not in (*self.protocol.ways, self.protocol.queries)
        if self.search and self.search.objective == "faithfulness" and not one_shape:
            raise ValueError("faithfulness needs one number each for protocol.ways and protocol.queries.")
        if self.method.vary:
            raise ValueError("vary makes rows, so it belongs to a named method. Move it under `methods`.")
        if self.method.metric:
            raise ValueError("a metric belongs to a named method. Move it under `methods`.")
        if self.has_metric and self.search and self.search.selection not in REPORT_POOLS:
            raise ValueError(
                f"a metric learns from half of the target, and {self.search.selection} reports on all of it. "
                "Use selection: held-out-images, or a sweep without a search."
            )
        return self

    @property
    def has_metric(self) -> bool:
        return any(method.metric for method in self.methods.values())

    @property
    def report_pool(self) -> Pool:
        return REPORT_POOLS.get(self.search.selection, "all") if self.search else self.protocol.pool

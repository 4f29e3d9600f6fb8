"""A sweep file's contents, checked as far as can be done without the data or the model."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdfsl_bench.records.base import Record, without_nulls
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import (
    DEFAULT_MODEL,
    Block,
    Finetune,
    Fusion,
    ImageSize,
    MaskMode,
    Rate,
    Seed,
    Share,
    Tau,
    TrainingOptions,
)
from cdfsl_bench.records.protocol import EpisodeCount, Queries, QueryShares, Selection, Shots, Ways
from cdfsl_bench.records.space import Space, as_list

BUILT_IN_ROWS = ("pretrained", "source-baseline", "target-baseline", "paper", "untuned", "tuned")
Count = Annotated[int, Field(ge=1)]


class BackboneSpec(Record):
    model: str = DEFAULT_MODEL
    checkpoint: str | None = None
    image_size: ImageSize = 224
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class SourceSpec(TrainingOptions):
    data: Data
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(as_list), Field(min_length=1)] = (0,)
    images_per_class: Count | None = None
    training_loss: str | None = None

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
    # `report` is the half of each target that a held-out-images search never sees.
    pool: Literal["all", "report"] = "all"


class MethodSpec(Record):
    """Overrides: only the keys that were written count."""

    tau: dict[str, Tau] = Field(default_factory=dict)
    mask_cls_from: Block | None = None
    mask_mode: MaskMode = "renormalize"
    readout_weight: Share = 0.0
    discard_ratio: Share = 0.0
    fusion: Fusion = "mean"
    head: str = "prototype"
    finetune: Finetune | None = None
    checkpoint: str | None = None
    trained: bool | None = None
    abandonment: Share = 0.0
    draw: Literal["step", "epoch"] = "step"
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 50
    batch_size: Count = 128
    backbone_lr: Rate = 1e-6
    head_lr: Rate = 1e-3
    weight_decay: Share = 0.0
    training_loss: str | None = None
    note: str | None = None

    @field_validator("tau", mode="before")
    @classmethod
    def _name_blocks(cls, tau: Any) -> Any:
        if not isinstance(tau, dict):
            raise ValueError("needs a value for each block, such as {0: 0.3, 11: 0} or {all: 0.5}.")
        for block in tau:
            if not re.fullmatch("[0-9]+|all", str(block)):
                raise ValueError(f'"{block}" is no block. Blocks count from 0, and "all" names every one.')
        blocks = [block if block == "all" else str(int(block)) for block in tau]
        if repeated := [block for block in blocks if blocks.count(block) > 1]:
            raise ValueError(f"names block {repeated[0]} twice. Keep one value.")
        return dict(zip(blocks, tau.values(), strict=True))

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name != "note"}


class SearchSpec(Record):
    UNHASHED = frozenset({"trials"})

    space: Space
    trials: Annotated[int, Field(ge=1, le=100_000)] = 30
    selection: Selection = "held-out-images"
    objective: Literal["accuracy", "faithfulness"] = "accuracy"
    sampler: Literal["blockwise", "tpe", "gp", "random", "grid"] = "blockwise"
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
    memory_gb: Annotated[float, Field(ge=0)] = 1.0


class SweepSpec(Record):
    name: str
    backbone: BackboneSpec = BackboneSpec()
    source: SourceSpec | None = None
    targets: Annotated[tuple[Data, ...], BeforeValidator(as_list)] = ()
    protocol: ProtocolSpec = ProtocolSpec()
    method: MethodSpec = MethodSpec()
    methods: dict[str, MethodSpec] = Field(default_factory=dict)
    search: SearchSpec | None = None
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_sections(cls, values: Any) -> Any:
        return without_nulls(values)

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
        if self.search and self.protocol.pool == "report" and self.search.selection != "held-out-images":
            raise ValueError(f"{self.search.selection} reports on whole targets. Remove protocol.pool.")
        return self

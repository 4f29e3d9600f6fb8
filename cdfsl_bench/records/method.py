"""A method: everything about how images become predictions."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cdfsl_bench.records.base import Record, suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError

DEFAULT_MODEL = "facebook/dinov2-small"
INDUCTIVE_HEADS = ("prototype", "cosine", "simpleshot", "logistic")
TRANSDUCTIVE_HEADS = ("centered", "soft-kmeans", "tim")

Block = Annotated[int, Field(ge=0)]
Tau = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ImageSize = Annotated[int, Field(ge=8, le=1024)]
Precision = Literal["fp32", "bf16"]
MaskMode = Literal["renormalize", "zero"]
Fusion = Literal["mean", "min", "max"]


class Backbone(Record):
    """A ViT's initial weights. `digest` stands for their content; the names only say where they came from."""

    UNHASHED = frozenset({"model", "checkpoint", "depth"})

    model: str
    checkpoint: str | None = None
    digest: str
    depth: int
    image_size: ImageSize


class Plugin(Record):
    """A user's head or training loss. `digest` covers its source file, so an edit makes new results."""

    UNHASHED = frozenset({"folder"})

    name: str
    digest: str
    folder: str
    transductive: bool = False


class TrainingOptions(Record):
    """The settings of source training, at the paper's rates by default."""

    abandonment: Share = 0.0
    draw: Literal["step", "epoch"] = "step"
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 50
    batch_size: Annotated[int, Field(ge=1)] = 128
    backbone_lr: Rate = 1e-6
    head_lr: Rate = 1e-3
    weight_decay: Share = 0.0


class Training(TrainingOptions):
    """One source-training job. `pool` stands for the labelled images that it learns from."""

    UNHASHED = frozenset({"source"})

    source: Data
    pool: str
    seed: Seed = 0
    loss: Plugin | None = None

    @model_validator(mode="after")
    def _forget_unused_draw(self) -> Self:
        if self.abandonment in (0, 1):
            self.__dict__["draw"] = "step"
        return self


class Adjustment(Record):
    """Attention at test time: a temperature for some blocks, and where the CLS key starts to be masked."""

    tau: dict[Block, Tau] = Field(default_factory=dict)
    mask_cls_from: Block | None = None
    mask_mode: MaskMode = "renormalize"

    @field_validator("tau")
    @classmethod
    def _drop_ones(cls, tau: dict[int, float]) -> dict[int, float]:
        return {block: abs(value) for block, value in sorted(tau.items()) if value != 1}

    @model_validator(mode="after")
    def _forget_unused_mode(self) -> Self:
        if self.mask_cls_from is None:
            self.__dict__["mask_mode"] = "renormalize"
        return self

    def at(self, block: int) -> tuple[float, MaskMode | None]:
        """One block's temperature and CLS mask."""
        masked = self.mask_cls_from is not None and block >= self.mask_cls_from
        return self.tau.get(block, 1.0), self.mask_mode if masked else None

    def check_depth(self, depth: int) -> None:
        for block in self.tau:
            check_block(block, depth, "tau")
        if self.mask_cls_from is not None:
            check_block(self.mask_cls_from, depth, "mask_cls_from")


class Readout(Record):
    """The feature: (1 - weight) * CLS + weight * the patches pooled by attention rollout."""

    weight: Share = 0.0
    discard_ratio: Share = 0.0
    fusion: Fusion = "mean"


class Finetune(Record):
    """Per-episode fine-tuning. `episodes` takes a prefix of the protocol's episodes."""

    scope: Literal["all", "last", "tau"] = "all"
    blocks: Annotated[int, Field(ge=1)] = 1
    steps: Annotated[int, Field(ge=1, le=10_000)] = 50
    lr: Rate | None = None
    head_lr: Rate = 1e-3
    episodes: Annotated[int, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _blocks_need_their_scope(self) -> Self:
        if self.scope != "last" and self.blocks != 1:
            raise ValueError('"blocks" counts the last blocks to train. Add scope: last.')
        return self


class Method(Record):
    """Backbone, source training, attention adjustment, read-out and head."""

    backbone: Backbone
    precision: Precision
    training: Training | None = None
    adjustment: Adjustment = Adjustment()
    readout: Readout = Readout()
    head: str | Plugin = "prototype"
    finetune: Finetune | None = None

    @field_validator("readout")
    @classmethod
    def _forget_unused_rollout(cls, readout: Readout) -> Readout:
        return readout if readout.weight else Readout()

    @field_validator("head")
    @classmethod
    def _know_the_head(cls, head: str | Plugin) -> str | Plugin:
        heads = INDUCTIVE_HEADS + TRANSDUCTIVE_HEADS
        if isinstance(head, str) and head not in heads:
            raise ValueError(f'unknown head "{head}". {suggest(head, heads)}')
        return head

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.adjustment.check_depth(self.backbone.depth)
        if self.finetune:
            if self.head != "prototype" or self.readout.weight:
                raise ValueError(
                    "fine-tuning trains its own classifier on the CLS token. "
                    "Leave head at prototype and readout_weight at 0."
                )
            if self.finetune.blocks > self.backbone.depth:
                raise ValueError(f"finetune.blocks can be {self.backbone.depth} at most on this model.")
        return self

    @property
    def transductive(self) -> bool:
        return self.head.transductive if isinstance(self.head, Plugin) else self.head in TRANSDUCTIVE_HEADS

    def options(self) -> dict[str, Any]:
        """What differs from the untouched backbone, under the keys of a sweep file's `methods` entry."""
        options: dict[str, Any] = {}
        if self.training:
            options["abandonment"] = self.training.abandonment
        options |= self.adjustment.model_dump(exclude_defaults=True)
        for name, value in self.readout.model_dump(exclude_defaults=True).items():
            options["readout_weight" if name == "weight" else name] = value
        if self.head != "prototype":
            options["head"] = self.head.name if isinstance(self.head, Plugin) else self.head
        if self.finetune:
            options["finetune"] = self.finetune.model_dump(exclude_defaults=True)
        return options


def check_block(block: int, depth: int, option: str) -> None:
    if not 0 <= block < depth:
        raise InputError(
            f"{option} names block {block}, but the model has {depth} blocks. Use 0 to {depth - 1}."
        )


def paper_adjustment(depth: int) -> Adjustment:
    """AttnTemp's recipe as we read it: tau 0.3 in blocks 0 and 1, the CLS key masked from block 5."""
    return Adjustment(tau=dict.fromkeys(range(min(2, depth)), 0.3), mask_cls_from=5 if depth > 5 else None)

"""A method: everything about how images become predictions. A field with an `Option` is one that users set."""

import math
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from cdfsl_bench.records.base import Record, key_of, suggest
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Block, Features, Kind, Metric, Part, every_part, parts_of
from cdfsl_bench.records.plugins import Plugin, PluginName
from cdfsl_bench.records.reading import Normalization, Pooling
from cdfsl_bench.records.schema import Option, find_options

DEFAULT_MODEL = "facebook/dinov2-small"
INDUCTIVE_HEADS = ("prototype", "cosine", "simpleshot", "logistic", "lda")
TRANSDUCTIVE_HEADS = ("centered", "soft-kmeans", "tim")
# How weights are read. A backbone keeps only those that differ from what its model and checkpoint say.
READING_OPTIONS = ("attention_heads", "normalization", "pooling")

Tau = Annotated[float, Field(ge=0, le=100)]
# One for a block, or one for each of its attention heads. A plain union would report each mistake twice.
Taus = Annotated[
    Annotated[Tau, Tag("")] | Annotated[tuple[Tau, ...], Field(min_length=1), Tag("heads")],
    Discriminator(lambda value: "heads" if isinstance(value, list | tuple) else ""),
]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ImageSize = Annotated[int, Field(ge=8, le=1024)]
Precision = Literal["fp32", "bf16"]
MaskMode = Literal["renormalize", "zero"]
Fusion = Literal["mean", "min", "max"]


def _name_blocks(tau: Any) -> Any:
    if not isinstance(tau, Mapping):
        raise ValueError("needs a value for each block, such as {0: 0.3, 11: 0} or {all: 0.5}.")
    for block in tau:
        if not re.fullmatch("[0-9]+|all", str(block)):
            raise ValueError(f'"{block}" is no block. Blocks count from 0, and "all" names every one.')
    blocks = [block if block == "all" else str(int(block)) for block in tau]
    if repeated := [block for block in blocks if blocks.count(block) > 1]:
        raise ValueError(f"names block {repeated[0]} twice. Keep one value.")
    return dict(zip(blocks, tau.values(), strict=True))


class Backbone(Record):
    """A network's initial weights. `digest` stands for their content; the names only say where they came from."""

    UNHASHED = frozenset(
        {"model", "checkpoint", "depth", "kind", "heads", "averages", "read_as", *READING_OPTIONS}
    )

    model: Annotated[str, Option("A timm name, hub repository or folder.", "M", default=DEFAULT_MODEL)]
    checkpoint: Annotated[str | None, Option("Weights to use in place of the model's.", "F")] = None
    attention_heads: Annotated[
        Annotated[int, Field(ge=1)] | None, Option("In a ViT's block, if not as many as the model's.")
    ] = None
    normalization: Annotated[
        Normalization, Option("imagenet, inception, clip, or as in '{mean: 0.4, std: 0.2}'.", "NAME")
    ] = None
    pooling: Annotated[
        Pooling | None, Option("A ViT's last feature: its CLS token, or its patches' mean.", "cls|mean")
    ] = None
    digest: str
    # Blocks, or stages. 0 where the model does not say what they are.
    depth: int
    kind: Kind = "vit"
    # Attention heads in a block of a `vit`. The first release did not record them.
    heads: int | None = None
    # Whether a `vit`'s last feature is its patches' mean.
    averages: bool = False
    # The settings in use, in words, where the model's name does not vouch for them.
    read_as: str | None = None
    image_size: Annotated[ImageSize, Option("In pixels.", default=224)]

    def need_attention(self, what: str) -> None:
        if self.kind != "vit":
            raise InputError(
                f'{what} needs control of attention, which we have in plain ViTs with a CLS token, and "{self.model}" '
                "is none. Leave it out, or use a ViT, DeiT, DINO, DINOv2 or CLIP model."
            )

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(size=self.image_size)

    @property
    def training_preprocessing(self) -> Preprocessing:
        """Uncropped, since each step takes its own crop."""
        return Preprocessing(size=int(1.15 * self.image_size), crop=False)


class Training(Record):
    """One source-training job, at the paper's rates by default. `pool` stands for the images that it learns from."""

    UNHASHED = frozenset({"source", "images_per_class"})

    abandonment: Annotated[
        Share, Option("Each block's chance of tau = 0.", "P", searchable=True, attention=True)
    ] = 0.0
    draw: Annotated[Literal["step", "epoch"], Option("How often that is drawn.", "step|epoch")] = "step"
    epochs: Annotated[int, Field(ge=1, le=10_000), Option("Passes over the source.")] = 50
    batch_size: Annotated[int, Field(ge=1), Option("Images in a step.")] = 128
    backbone_lr: Annotated[Rate, Option("The backbone's learning rate.", "RATE")] = 1e-6
    head_lr: Annotated[Rate, Option("The classifier's learning rate.", "RATE")] = 1e-3
    weight_decay: Annotated[Share, Option("As in AdamW.", "D")] = 0.0
    loss: Annotated[
        Plugin | None,
        Option("Your own loss, in place of cross-entropy.", "PLUG-IN", "training_loss", PluginName | None),
    ] = None
    source: Data
    images_per_class: int | None = None
    pool: str
    seed: Seed = 0

    @model_validator(mode="after")
    def _forget_unused_draw(self) -> Self:
        if self.abandonment in (0, 1):
            self.__dict__["draw"] = "step"
        return self

    def count_steps(self, images: int) -> int:
        return self.epochs * math.ceil(images / self.batch_size)


class Adjustment(Record):
    """Attention at test time: a temperature for some blocks, and where the CLS key starts to be masked."""

    tau: Annotated[
        dict[Block, Taus],
        Option(
            "Multiply a block's attention logits. BLOCK counts from 0, or is `all`. A,B,... has a VALUE for each head.",
            "BLOCK=VALUE",
            written=Annotated[dict[str, Taus], BeforeValidator(_name_blocks)],
            attention=True,
        ),
    ] = Field(default_factory=dict)
    mask_cls_from: Annotated[
        Block | None, Option("Hide the CLS key from this block on.", "BLOCK", searchable=True, attention=True)
    ] = None
    mask_mode: Annotated[
        MaskMode,
        Option("Before or after the softmax.", "renormalize|zero", searchable=True, switch="mask_cls_from"),
    ] = "renormalize"

    @field_validator("tau")
    @classmethod
    def _one_spelling(cls, tau: dict[int, Any]) -> dict[int, Any]:
        """Equal values for all heads are one value, and 1 is no change."""
        spelled = {}
        for block, value in sorted(tau.items()):
            values = tuple(map(abs, value if isinstance(value, tuple) else [value]))
            if set(values) != {1}:
                spelled[block] = values if len(set(values)) > 1 else values[0]
        return spelled

    @model_validator(mode="after")
    def _forget_unused_mode(self) -> Self:
        if self.mask_cls_from is None:
            self.__dict__["mask_mode"] = "renormalize"
        return self

    def at(self, block: int) -> tuple[float | tuple[float, ...], MaskMode | None]:
        """One block's temperature and CLS mask."""
        masked = self.mask_cls_from is not None and block >= self.mask_cls_from
        return self.tau.get(block, 1.0), self.mask_mode if masked else None

    def check_fit(self, depth: int, heads: int | None) -> None:
        for block, value in self.tau.items():
            check_block(block, depth, "tau")
            if isinstance(value, tuple) and heads not in (None, len(value)):
                raise InputError(
                    f"tau has {len(value)} values for block {block}, but the model has {heads} attention heads. "
                    f"Give one value, or {heads}."
                )
        if self.mask_cls_from is not None:
            check_block(self.mask_cls_from, depth, "mask_cls_from")


class Readout(Record):
    """The feature: (1 - weight) * CLS + weight * the patches pooled by attention rollout."""

    weight: Annotated[
        Share,
        Option("The rollout's share of the feature.", "W", "readout_weight", searchable=True, attention=True),
    ] = 0.0
    discard_ratio: Annotated[
        Share, Option("The share of attention that it drops.", "R", searchable=True, switch="readout_weight")
    ] = 0.0
    fusion: Annotated[
        Fusion, Option("How it joins the heads.", "mean|min|max", searchable=True, switch="readout_weight")
    ] = "mean"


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
    """In the order that an image meets them: backbone, hook, attention, read-out, feature, metric and head."""

    backbone: Backbone
    precision: Annotated[
        Precision,
        Option("auto is bf16 where it is native.", "auto|fp32|bf16", "", Literal["auto", Precision], "auto"),
    ]
    training: Training | None = None
    hook: Annotated[
        Plugin | None,
        Option(
            "Your module, which may change the tokens before each block.",
            "PLUG-IN",
            written=PluginName | None,
        ),
    ] = None
    adjustment: Adjustment = Adjustment()
    readout: Readout = Readout()
    features: Annotated[
        Features,
        Option("last, multi-block, or blocks as in '{cls: [11], mean: [5, 7]}'.", "NAME", searchable=True),
    ] = "last"
    metric: Metric | None = None
    head: Annotated[
        str | Plugin, Option("A built-in head, or your own.", "NAME", written=PluginName, searchable=True)
    ] = "prototype"
    finetune: Annotated[Finetune | None, Option("Fine-tune, as in '{scope: last}'.", "YAML")] = None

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
        self._check_attention()
        self.adjustment.check_fit(self.backbone.depth, self.backbone.heads)
        self._check_features()
        if self.finetune:
            if self.head != "prototype" or self.readout.weight or self.features != "last" or self.metric:
                raise ValueError(
                    "fine-tuning trains its own classifier on the last feature. "
                    "Leave head at prototype, features at last and readout_weight at 0."
                )
            if self.finetune.scope == "last" and self.finetune.blocks > self.backbone.depth:
                raise ValueError(f"finetune.blocks can be {self.backbone.depth} at most on this model.")
        return self

    def _check_attention(self) -> None:
        used = [name for name, each in OPTIONS.items() if each.attention and self.value(name) != each.default]
        for name in used + ["finetune.scope tau"] * bool(self.finetune and self.finetune.scope == "tau"):
            self.backbone.need_attention(name)
        if self.hook and self.backbone.kind == "staged":
            raise ValueError(f'hook needs tokens, and "{self.backbone.model}" has feature maps. Use a ViT.')

    def _check_features(self) -> None:
        backbone = self.backbone
        if self.readout.weight and backbone.averages:
            raise ValueError(
                "readout_weight acts on a CLS token, and this backbone's feature is its patches' mean. "
                "Leave it out, or set pooling to cls."
            )
        if self.features == "last":
            return
        if not backbone.depth:
            raise ValueError(
                f'timm does not say what the stages of "{backbone.model}" are. Use features: last.'
            )
        for part in self.parts:
            check_block(part.block, backbone.depth, "features")
            if part not in every_part(backbone.kind, backbone.depth):
                raise ValueError(
                    f'features.cls needs a CLS token, and "{backbone.model}" has none. Use mean.'
                )
        if self.readout.weight and not any(part.kind == "cls" for part in self.parts):
            raise ValueError(
                "readout_weight acts on a CLS token, and features names none. Add a block to cls."
            )

    @property
    def parts(self) -> tuple[Part, ...]:
        """What the feature joins."""
        return parts_of(self.features, self.backbone.kind, self.backbone.depth, self.backbone.averages)

    @property
    def needs(self) -> frozenset[Part]:
        """What the network must give: the parts and, for the read-out, the rollout up to the highest CLS token."""
        tops = sorted(part.block for part in self.parts if part.kind == "cls" and self.readout.weight)[-1:]
        return frozenset([*self.parts, *(Part("rollout", block) for block in tops)])

    @property
    def transductive(self) -> bool:
        return self.head.transductive if isinstance(self.head, Plugin) else self.head in TRANSDUCTIVE_HEADS

    @property
    def weights_key(self) -> str:
        """Stands for the network that the method runs: its weights, and any hook."""
        parts = [
            *([self.training, self.precision] if self.training else []),
            *([self.hook] if self.hook else []),
        ]
        return key_of(self.backbone.key, *parts) if parts else self.backbone.key

    @property
    def metric_key(self) -> str:
        """Stands for its fitted metric, which every head shares."""
        return self.replace(head="prototype").key

    def pass_key(self, pool_key: str, preprocessing: Preprocessing) -> str:
        """Equal for methods that one pass over these pixels can serve."""
        return key_of(self.weights_key, pool_key, preprocessing, self.adjustment, self.precision)

    def value(self, name: str) -> Any:
        """An option's value, as users write it."""
        option = OPTIONS[name]
        record = getattr(self, option.section) if option.section else self
        value = option.default if record is None else getattr(record, option.field)
        return value.written() if isinstance(value, Record) else deepcopy(value)

    def options(self, base: Self | None = None) -> dict[str, Any]:
        """What differs from the untouched backbone, and where the backbone or source differs from `base`'s."""
        options = {}
        for name, option in OPTIONS.items():
            usual = option.default
            if name in BACKBONE_OPTIONS and (base or name not in READING_OPTIONS):
                usual = (base or self).value(name)
            # p = 0 is what tells a plainly trained method from an untrained one.
            if self.value(name) != usual or (name == "abandonment" and self.training):
                options[name] = self.value(name)
        if self.metric:
            options["metric"] = self.metric.written()
        if self.training and base and base.training and self.training.pool != base.training.pool:
            options["source"] = self.training.source.written()
            options["images_per_class"] = self.training.images_per_class
        return options

    def all_options(self) -> dict[str, Any]:
        """From these, `methods.Builder` makes the same method again."""
        options = {name: self.value(name) for name in BACKBONE_OPTIONS} | self.options()
        if training := self.training:
            options |= {"source": training.source.written(), "images_per_class": training.images_per_class}
            options["training_seed"] = training.seed
        return options


OPTIONS = dict(find_options(Method))
BACKBONE_OPTIONS = (*(name for name, option in OPTIONS.items() if option.section == "backbone"), "precision")
TRAINING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.section == "training")


def check_block(block: int, depth: int, option: str) -> None:
    if not 0 <= block < depth:
        raise InputError(
            f"{option} names block {block}, but the model has {depth} blocks. Use 0 to {depth - 1}."
        )


def check_mappable(method: Method, what: str) -> None:
    """Whether attention can be drawn over an image's patches."""
    method.backbone.need_attention(what)
    if method.hook:
        raise InputError(
            f"{what} needs each token to stay with its patch, which a hook may undo. Leave the hook out."
        )


def paper_adjustment(depth: int) -> Adjustment:
    """AttnTemp's recipe as we read it: tau 0.3 in blocks 0 and 1, the CLS key masked from block 5."""
    return Adjustment(tau=dict.fromkeys(range(min(2, depth)), 0.3), mask_cls_from=5 if depth > 5 else None)

"""A method: everything about how images become predictions, with every value resolved.

A default here is the value under which a field has no effect, and so what a stored method means that lacks the field.
What users get by default is in `options.py`.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdfsl_bench.heads.head import Head
from cdfsl_bench.records.base import Record, key_of
from cdfsl_bench.records.data import Data, Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import Block, Features, Kind, Metric, Part, every_part, parts_of
from cdfsl_bench.records.heads import HeadName, built_in, one_spelling
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.reading import Normalization, Pooling
from cdfsl_bench.records.values import (
    Count,
    Draw,
    Epochs,
    Fusion,
    ImageSize,
    MaskMode,
    Precision,
    Rate,
    Seed,
    Share,
    Taus,
)


class TextTower(Record):
    """The folder or repository that holds it, as open_clip saves a model. `digest` covers the projection too."""

    source: str
    digest: str


class Backbone(Record):
    """A network's initial weights. `digest` stands for their content; the names only say where they came from."""

    UNHASHED = frozenset(
        {"model", "checkpoint", "attention_heads", "normalization", "pooling", "network"}
        | {"depth", "kind", "heads", "averages", "read_as", "parameters", "text"}
    )

    model: str
    checkpoint: str | None = None
    # Each of these three only where it differs from what the model and the checkpoint say.
    attention_heads: Count | None = None
    normalization: Normalization = None
    pooling: Pooling | None = None
    # Which of the checkpoint's networks, where the user chose.
    network: str | None = None
    digest: str
    # Blocks, or stages. 0 where the model does not say what they are.
    depth: int
    kind: Kind = "vit"
    # Attention heads in a block of a `vit`, where they are known.
    heads: int | None = None
    # Whether a `vit`'s last feature is its patches' mean.
    averages: bool = False
    # The settings in use, in words, where the model's name does not vouch for them.
    read_as: str | None = None
    # How many numbers the network has, without a text tower.
    parameters: int | None = None
    text: TextTower | None = None
    image_size: ImageSize

    def need_text(self, what: str) -> TextTower:
        if self.text is None:
            raise InputError(
                f'{what} needs a text tower, and we have none for "{self.checkpoint or self.model}". '
                "Use a CLIP or SigLIP model by timm's name, such as vit_base_patch16_clip_224.openai, or a folder "
                "that open_clip saved."
            )
        return self.text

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
    """One source-training job. `pool` stands for the images that it learns from."""

    UNHASHED = frozenset({"source", "images_per_class"})

    abandonment: Share
    draw: Draw
    epochs: Epochs
    batch_size: Count
    backbone_lr: Rate
    head_lr: Rate
    weight_decay: Share
    loss: Plugin | None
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

    tau: dict[Block, Taus] = Field(default_factory=dict)
    mask_cls_from: Block | None = None
    mask_mode: MaskMode = "renormalize"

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

    weight: Share = 0.0
    discard_ratio: Share = 0.0
    fusion: Fusion = "mean"


class Finetune(Record):
    """Per-episode fine-tuning. `episodes` takes a prefix of the protocol's episodes."""

    scope: Annotated[
        Literal["all", "last", "tau", "lora", "norms"], Field(description="all, last, tau, lora or norms.")
    ] = "all"
    blocks: Annotated[int, Field(ge=1, description="How many the scope last trains.")] = 1
    rank: Annotated[int, Field(ge=1, le=256, description="Of LoRA's updates.")] = 2
    alpha: Annotated[float, Field(gt=0, le=1000, description="Those are scaled by alpha / √rank.")] = 1.0
    classifier: Annotated[
        Literal["linear", "text"], Field(description="Or text: the classes' names, which stay fixed.")
    ] = "linear"
    steps: Annotated[int, Field(ge=1, le=10000, description="Of Adam, each on all supports.")] = 50
    lr: Annotated[Rate | None, Field(description="By default the scope's rate.")] = None
    head_lr: Annotated[Rate, Field(description="The classifier's rate.")] = 1e-3
    episodes: Annotated[
        Annotated[int, Field(ge=2)] | None,
        Field(description="Only the protocol's first N, which stay paired."),
    ] = None

    @model_validator(mode="after")
    def _keys_need_their_scope(self) -> Self:
        if self.scope != "last" and self.blocks != 1:
            raise ValueError('"blocks" counts the last blocks to train. Add scope: last.')
        if self.scope != "lora" and (self.rank, self.alpha) != (2, 1):
            raise ValueError('"rank" and "alpha" are those of LoRA\'s updates. Add scope: lora.')
        return self

    @property
    def shares_weights(self) -> bool:
        """Whether the network stays frozen, under a few numbers that each episode trains for itself."""
        return self.scope in ("lora", "norms")


class Method(Record):
    """In the order that an image meets them: backbone, hook, attention, read-out, feature, metric and head."""

    backbone: Backbone
    precision: Precision
    training: Training | None = None
    hook: Plugin | None = None
    adjustment: Adjustment = Adjustment()
    readout: Readout = Readout()
    features: Features = "last"
    metric: Metric | None = None
    head: Annotated[HeadName, BeforeValidator(one_spelling)] = "prototype"
    finetune: Finetune | None = None
    # The digest of the backbone's text tower, where it uses the classes' names. It follows from the rest.
    text: str | None = None

    @field_validator("readout")
    @classmethod
    def _forget_unused_rollout(cls, readout: Readout) -> Readout:
        return readout if readout.weight else Readout()

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self._check_names()
        self._check_attention()
        self.adjustment.check_fit(self.backbone.depth, self.backbone.heads)
        self._check_features()
        if self.finetune:
            if self.head != "prototype" or self.readout.weight or self.metric:
                raise ValueError(
                    "fine-tuning trains its own classifier. Leave head at prototype and readout_weight at 0."
                )
            if self.finetune.scope == "last" and self.finetune.blocks > self.backbone.depth:
                raise ValueError(f"finetune.blocks can be {self.backbone.depth} at most on this model.")
        return self

    def _check_names(self) -> None:
        head, by_text = self.built_in_head, self.finetune and self.finetune.classifier == "text"
        self.__dict__["text"] = None
        if by_text or (head and head.uses_names):
            what = "finetune.classifier: text" if by_text or not head else f'the head "{head.name}"'
            self.__dict__["text"] = self.backbone.need_text(what).digest
        if by_text or (head and head.names_only):
            if self.metric:
                raise ValueError("names are compared with the model's own feature. Leave the metric out.")
            self.__dict__["features"] = "last"

    def _check_attention(self) -> None:
        uses_attention: dict[str, Any] = {
            "abandonment": self.training and self.training.abandonment,
            "tau": self.adjustment.tau,
            "mask_cls_from": self.adjustment.mask_cls_from is not None,
            "readout_weight": self.readout.weight,
        }
        if self.finetune:
            uses_attention[f"finetune.scope {self.finetune.scope}"] = self.finetune.scope not in (
                "all",
                "last",
            )
        for name, used in uses_attention.items():
            if used:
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
        parts = [part for view in self.views for part in view.parts]
        if self.uses_names:
            parts += self.text_view.parts
        return frozenset([*parts, *(Part("rollout", block) for block in tops)])

    @property
    def views(self) -> list["Method"]:
        """The features that its metric takes. One from unlabelled images takes `last` as well."""
        if self.metric is None:
            return [self]
        own = self.replace(metric=None)
        if self.metric.labelled or self.features == "last":
            return [own]
        return [own.replace(features="last", readout=Readout()), own]

    @property
    def transductive(self) -> bool:
        return (self.head if isinstance(self.head, Plugin) else built_in(self.head)).transductive

    @property
    def built_in_head(self) -> Head | None:
        return None if isinstance(self.head, Plugin) else built_in(self.head)

    @property
    def uses_names(self) -> bool:
        return self.text is not None

    @property
    def text_view(self) -> "Method":
        """The feature that is compared with the classes' names."""
        readout = self.readout if self.features == "last" else Readout()
        return self.replace(features="last", readout=readout, metric=None, head="prototype", finetune=None)

    @property
    def weights_key(self) -> str:
        """Stands for the network that the method runs: its weights, and any hook."""
        parts = [
            *([self.training, self.precision] if self.training else []),
            # The order of the images that are scored has no part in training.
            *([self.hook.model_copy(update={"shuffled": False})] if self.hook else []),
        ]
        return key_of(self.backbone.key, *parts) if parts else self.backbone.key

    @property
    def metric_key(self) -> str:
        """Stands for its fitted metric, which every head shares."""
        return self.replace(head="prototype").key

    def pass_key(self, pool_key: str, preprocessing: Preprocessing) -> str:
        """Equal for methods that one pass over these pixels can serve."""
        hook = [self.hook] if self.hook else []
        return key_of(self.weights_key, pool_key, preprocessing, self.adjustment, self.precision, *hook)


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

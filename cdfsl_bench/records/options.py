"""A method's options as users write them: in a sweep file, as flags or as keywords.

A default here may change. A method holds the values that it was resolved to, and is stored and keyed by those.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.features import Block, WrittenFeatures
from cdfsl_bench.records.method import Finetune
from cdfsl_bench.records.plugins import PluginName
from cdfsl_bench.records.reading import Normalization, Pooling
from cdfsl_bench.records.schema import Option, find_options, record_of
from cdfsl_bench.records.values import (
    Count,
    Draw,
    Epochs,
    Fusion,
    ImageSize,
    MaskMode,
    Precision,
    Rate,
    Share,
    Taus,
)

DEFAULT_MODEL = "vit_small_patch16_224.dino"


def _without_source(model: str) -> str:
    """timm's own names say where a model is."""
    return re.sub("^(hf[-_]hub|local-dir):", "", model)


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


class Options(Record):
    """In the order that an image meets them. Training runs at the paper's rates."""

    model: Annotated[
        str,
        AfterValidator(_without_source),
        Option("backbone.model", "A timm name, hub repository or folder.", "M"),
    ] = DEFAULT_MODEL
    checkpoint: Annotated[
        str | None, Option("backbone.checkpoint", "Weights to use in place of the model's.", "F")
    ] = None
    attention_heads: Annotated[
        Count | None, Option("backbone.attention_heads", "In a ViT's block, if not as many as the model's.")
    ] = None
    normalization: Annotated[
        Normalization,
        Option(
            "backbone.normalization", "imagenet, inception, clip, or as in '{mean: 0.4, std: 0.2}'.", "NAME"
        ),
    ] = None
    pooling: Annotated[
        Pooling | None,
        Option("backbone.pooling", "A ViT's last feature: its CLS token, or its patches' mean.", "cls|mean"),
    ] = None
    network: Annotated[
        str | None,
        Option(
            "backbone.network", "Which of a checkpoint's networks, such as state_dict or student.", "NAME"
        ),
    ] = None
    image_size: Annotated[ImageSize, Option("backbone.image_size", "In pixels.")] = 224
    precision: Annotated[
        Literal["auto", Precision],
        Option("precision", "auto is bf16 where it is native.", "auto|fp32|bf16|int8"),
    ] = "auto"

    abandonment: Annotated[Share, Option("training.abandonment", "Each block's chance of tau = 0.", "P")] = (
        0.0
    )
    draw: Annotated[Draw, Option("training.draw", "How often that is drawn.", "step|epoch")] = "step"
    epochs: Annotated[Epochs, Option("training.epochs", "Passes over the source.")] = 50
    batch_size: Annotated[Count, Option("training.batch_size", "Images in a step.")] = 128
    backbone_lr: Annotated[Rate, Option("training.backbone_lr", "The backbone's learning rate.", "RATE")] = (
        1e-6
    )
    head_lr: Annotated[Rate, Option("training.head_lr", "The classifier's learning rate.", "RATE")] = 1e-3
    weight_decay: Annotated[Share, Option("training.weight_decay", "As in AdamW.", "D")] = 0.0
    training_loss: Annotated[
        PluginName | None,
        Option("training.loss", "Your own loss, in place of cross-entropy.", "PLUG-IN", plugin=True),
    ] = None

    hook: Annotated[
        PluginName | None,
        Option(
            "hook",
            "Your module, which may change each block's tokens and attention logits.",
            "PLUG-IN",
            plugin=True,
        ),
    ] = None
    tau: Annotated[
        dict[str, Taus],
        BeforeValidator(_name_blocks),
        Option(
            "adjustment.tau",
            "Multiply attention logits, by block from 0 or `all`. A list, such as 0,1,2, has a value for each head.",
            "BLOCK=VALUE",
        ),
    ] = Field(default_factory=dict)
    mask_cls_from: Annotated[
        Block | None,
        Option("adjustment.mask_cls_from", "Hide the CLS key from this block on.", "BLOCK"),
    ] = None
    mask_mode: Annotated[
        MaskMode,
        Option(
            "adjustment.mask_mode",
            "Hide it before the softmax, or zero it after.",
            "renormalize|zero",
            switch="mask_cls_from",
        ),
    ] = "renormalize"
    readout_weight: Annotated[Share, Option("readout.weight", "The rollout's share of the feature.", "W")] = (
        0.0
    )
    discard_ratio: Annotated[
        Share,
        Option(
            "readout.discard_ratio",
            "The share of attention that the rollout drops.",
            "R",
            switch="readout_weight",
        ),
    ] = 0.0
    fusion: Annotated[
        Fusion,
        Option(
            "readout.fusion",
            "How the rollout joins the heads.",
            "mean|min|max",
            switch="readout_weight",
        ),
    ] = "mean"
    features: Annotated[
        WrittenFeatures,
        Option(
            "features",
            "last, multi-block, multi-block+mean, or as in '{cls: [11], mean: [5, 7]}'. `fit` chooses by itself.",
            "NAME",
        ),
    ] = "last"
    head: Annotated[
        PluginName,
        Option(
            "head",
            "As in lda or '{use: lda, shrinkage: 0.1}', or your own. `fit` chooses by itself.",
            "NAME",
            plugin=True,
        ),
    ] = "prototype"
    finetune: Annotated[Finetune | None, Option("finetune", "Fine-tune, as in '{scope: lora}'.", "YAML")] = (
        None
    )

    def given(self) -> dict[str, Any]:
        """Only the keys that were written."""
        return {
            name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set
        }


OPTIONS = find_options(Options)
BACKBONE_OPTIONS = (*(name for name, option in OPTIONS.items() if option.section == "backbone"), "precision")
TRAINING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.section == "training")
# How weights are read. A backbone keeps only those that differ from what its model and checkpoint say.
READING_OPTIONS = ("attention_heads", "normalization", "pooling", "network")


class Reading(record_of({name: OPTIONS[name] for name in READING_OPTIONS})):  # type: ignore[misc]
    """What the user says about weights. None leaves it to the model and the checkpoint."""


AS_NAMED = Reading()


def defaults_of(section: str) -> dict[str, Any]:
    """For the fields of one of a method's records, or of the method itself under ""."""
    return {option.field: option.default for option in OPTIONS.values() if option.section == section}


def overlay(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`tau` changes only the blocks that it names."""
    tau = {str(block): value for block, value in changes.get("tau", {}).items()}
    if "all" not in tau:
        tau = {str(block): value for block, value in options.get("tau", {}).items()} | tau
    return {**options, **changes} | ({"tau": tau} if tau else {})

"""Which pooled outputs of a network make up a feature, and the metric that labelled images put on it."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdfsl_bench.records.base import Record, as_list, suggest
from cdfsl_bench.records.data import Data

Block = Annotated[int, Field(ge=0)]
# `vit` has plain blocks and a CLS token, so its attention can be controlled. `staged` has feature maps, as a CNN.
Kind = Literal["vit", "transformer", "transformer-without-cls", "staged"]
NAMED_FEATURES = ("last", "multi-block")
# What classifies under a learned metric.
METRIC_HEAD = "prototype"


class Part(NamedTuple):
    """One vector for each image, after this block.

    `cls` is the CLS token, `mean` the mean over the patches and `rollout` their sum weighted by attention rollout.
    `own` is what a model pools by itself, unless that is a `vit`'s CLS token.
    """

    kind: str
    block: int


class Blocks(Record):
    """The blocks that give their CLS token, and those that give their patches' mean."""

    cls: Annotated[tuple[Block, ...], BeforeValidator(as_list)] = ()
    mean: Annotated[tuple[Block, ...], BeforeValidator(as_list)] = ()

    @field_validator("cls", "mean")
    @staticmethod
    def _in_order(blocks: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(blocks)))

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.cls + self.mean:
            raise ValueError("names no block. Write it as in {cls: [11], mean: [5, 7]}.")
        return self


def _read_features(value: Any) -> Any:
    if isinstance(value, dict | Blocks):
        return Blocks.checked(value)
    if value not in NAMED_FEATURES:
        way_out = suggest(str(value), NAMED_FEATURES)
        raise ValueError(
            f'unknown features "{value}". {way_out} Or name blocks: {{cls: [11], mean: [5, 7]}}.'
        )
    return value


Features = Annotated[Literal["last", "multi-block"] | Blocks, BeforeValidator(_read_features)]


def parts_of(features: str | Blocks, kind: Kind, depth: int, averages: bool = False) -> tuple[Part, ...]:
    if isinstance(features, Blocks):
        return (
            *(Part("cls", block) for block in features.cls),
            *(Part("mean", block) for block in features.mean),
        )
    if features == "last":
        return (Part("cls" if kind == "vit" and not averages else "own", depth - 1),)
    # Five blocks from a third of the way up (Evci et al., 2022, on why the middle helps), or the last three stages.
    blocks = (
        range(depth)[-3:] if kind == "staged" else {max(round(depth * k / 6) - 1, 0) for k in range(2, 7)}
    )
    return tuple(part for part in every_part(kind, depth) if part.block in blocks)


def every_part(kind: Kind, depth: int) -> tuple[Part, ...]:
    kinds = ("cls", "mean") if kind in ("vit", "transformer") else ("mean",)
    return tuple(Part(each, block) for each in kinds for block in range(depth))


class Metric(Record):
    """A metric fitted on labelled images. `pool` stands for them; the rest says how to find them again."""

    UNHASHED = frozenset({"images", "data", "selection", "seed", "images_per_class"})

    pool: str
    images: int
    data: Data
    selection: str
    seed: int
    images_per_class: int

    def written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"pool", "images"})

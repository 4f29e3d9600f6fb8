"""Which pooled outputs of a network make up a feature, and the metric that other images put on it."""

from typing import Annotated, Any, Final, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdfsl_bench.records.base import Record, as_list, suggest
from cdfsl_bench.records.data import Data

Block = Annotated[int, Field(ge=0)]
# `vit` has plain blocks and a CLS token, so its attention can be controlled. `staged` has feature maps, as a CNN.
Kind = Literal["vit", "transformer", "transformer-without-cls", "staged"]
WITH_CLS = ("vit", "transformer")
# Where `multi-block` reads a CLS token. With less weight on the end, it starts below `last` at one shot.
_CLS_TWELFTHS = (4, 8, 10, 11, 12)
NAMED_FEATURES = ("last", "multi-block", "multi-block+mean")
# What classifies under a metric from labelled images, and under one from unlabelled ones.
METRIC_HEAD, UNLABELLED_HEAD = "prototype", "lda"


# In place of a selection rule, for the unlabelled images that `fit` was given.
ALL_IMAGES = "all"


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


# As users write them, and as a method holds them.
WrittenFeatures = Annotated[
    Literal["last", "multi-block", "multi-block+mean"] | Blocks, BeforeValidator(_read_features)
]
Features = Annotated[Literal["last", "multi-block"] | Blocks, BeforeValidator(_read_features)]
# In a method, and so in keys and stored files, this name stands for what users call `multi-block+mean`.
WITH_MEANS: Final = "multi-block"


def resolve_features(written: str | Blocks, kind: Kind, depth: int) -> str | Blocks:
    """Without a CLS token there are only means, so both `multi-block` names are one feature."""
    if written == "multi-block" and kind in WITH_CLS:
        return Blocks(cls=_at_twelfths(depth, _CLS_TWELFTHS))
    return WITH_MEANS if written in ("multi-block", "multi-block+mean") else written


def write_features(features: str | Blocks, kind: Kind, depth: int) -> str | dict[str, Any]:
    for name in NAMED_FEATURES:
        if resolve_features(name, kind, depth) == features:
            return name
    assert isinstance(features, Blocks)
    return features.written()


def _spread_blocks(kind: Kind, depth: int) -> tuple[int, ...]:
    """Five blocks from a third of the way up (Evci et al., 2022, on why the middle helps), or the last three stages."""
    if kind == "staged":
        return tuple(range(depth)[-3:])
    return _at_twelfths(depth, (4, 6, 8, 10, 12))


def _at_twelfths(depth: int, twelfths: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(round(depth * each / 12) - 1, 0) for each in twelfths)


def parts_of(features: str | Blocks, kind: Kind, depth: int, averages: bool = False) -> tuple[Part, ...]:
    if isinstance(features, Blocks):
        return (
            *(Part("cls", block) for block in features.cls),
            *(Part("mean", block) for block in features.mean),
        )
    if features == "last":
        return (Part("cls" if kind == "vit" and not averages else "own", depth - 1),)
    return tuple(part for part in every_part(kind, depth) if part.block in _spread_blocks(kind, depth))


def every_part(kind: Kind, depth: int) -> tuple[Part, ...]:
    kinds = ("cls", "mean") if kind in WITH_CLS else ("mean",)
    return tuple(Part(each, block) for each in kinds for block in range(depth))


class Metric(Record):
    """A metric fitted on some images. `pool` stands for them; the rest says how to find them again."""

    UNHASHED = frozenset({"images", "data", "selection", "seed", "images_per_class"})

    pool: str
    images: int
    data: Data
    # The rule that cut a search pool from the data, or `ALL_IMAGES`.
    selection: str
    seed: int
    images_per_class: int
    labelled: bool = True

    def written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"pool", "images"})

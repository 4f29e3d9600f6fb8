"""The types that options and methods share."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

Tau = Annotated[float, Field(ge=0, le=100)]
# One for a block, or one for each of its attention heads. A plain union would report each mistake twice.
Taus = Annotated[
    Annotated[Tau, Tag("")] | Annotated[tuple[Tau, ...], Field(min_length=1), Tag("heads")],
    Discriminator(lambda value: "heads" if isinstance(value, list | tuple) else ""),
]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ImageSize = Annotated[int, Field(ge=8, le=1024)]
Precision = Literal["fp32", "bf16", "int8"]
Draw = Literal["step", "epoch"]
MaskMode = Literal["renormalize", "zero"]
Fusion = Literal["mean", "min", "max"]

"""The search space as a sweep file states it: a list is a choice, `low` and `high` a range."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cdfsl_bench.records.base import Record, without_nulls
from cdfsl_bench.records.method import Block, Fusion, Share, Tau

MAX_STEPS = 1000


def as_list(value: Any) -> Any:
    """One value stands for a list of one, and a repeated value counts once."""
    if not isinstance(value, list | tuple):
        return [value]
    return [each for index, each in enumerate(value) if each not in value[:index]]


class Numbers(Record):
    """Either `values`, or a range from `low` to `high`, in steps if `step` is given."""

    values: Annotated[tuple[Share, ...], BeforeValidator(as_list)] = ()
    low: Share | None = None
    high: Share | None = None
    step: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Numbers) else {"values": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.values and (self.low, self.high, self.step) == (None, None, None):
            return self
        if self.values or self.low is None or self.high is None:
            raise ValueError("needs either a list of values, or both low and high.")
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.step and not 1 - 1e-9 <= (self.high - self.low) / self.step <= MAX_STEPS:
            raise ValueError(f"step must fit between low and high 1 to {MAX_STEPS} times.")
        return self

    def choices(self) -> tuple[float, ...]:
        """Every value, or nothing for a range without steps."""
        if self.low is None or self.high is None or self.step is None:
            return self.values
        count = int((self.high - self.low) / self.step + 1e-9) + 1
        return tuple(round(self.low + index * self.step, 10) for index in range(count))


def _as_groups(blocks: Any) -> Any:
    if blocks == "all":
        return None
    return blocks if blocks is None else [as_list(group) for group in as_list(blocks)]


class TauSpace(Numbers):
    """`blocks` is `all` or a list. A list inside it is a group of blocks that share one value."""

    values: Annotated[tuple[Tau, ...], BeforeValidator(as_list)] = ()
    low: Tau | None = None
    high: Tau | None = None
    blocks: Annotated[tuple[tuple[Block, ...], ...] | None, BeforeValidator(_as_groups)] = None

    @model_validator(mode="after")
    def _blocks_once(self) -> Self:
        named = [block for group in self.blocks or () for block in group]
        if self.blocks is not None and (
            not (self.blocks and all(self.blocks)) or len(named) != len(set(named))
        ):
            raise ValueError("blocks must name at least one block, and each block once.")
        return self


class Space(Record):
    tau: TauSpace | None = None
    abandonment: Numbers | None = None
    discard_ratio: Numbers | None = None
    readout_weight: Numbers | None = None
    fusion: Annotated[tuple[Fusion, ...], BeforeValidator(as_list)] = ()
    mask_cls_from: Annotated[tuple[Block | None, ...], BeforeValidator(as_list)] = ()
    mask_mode: Annotated[tuple[Literal["renormalize", "zero"], ...], BeforeValidator(as_list)] = ()
    head: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_dimensions(cls, values: Any) -> Any:
        return without_nulls(values)

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if not self.identity():
            raise ValueError("names nothing to search. Add a dimension, such as tau: {low: 0, high: 2}.")
        if self.abandonment and not self.abandonment.choices():
            raise ValueError(
                "each abandonment value is a training job, so give a list, or a range with a step."
            )
        return self

"""The search space as a sweep file states it: a list is a choice, `low` and `high` a range."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from cdfsl_bench.records.base import Record, as_list
from cdfsl_bench.records.features import Block
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.values import Tau

MAX_STEPS = 1000


class Numbers(Record):
    """Either `values`, or a range from `low` to `high`, in steps if `step` is given."""

    values: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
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


def _list_of(kind: Any) -> tuple[Any, tuple[()]]:
    return Annotated[tuple[kind, ...], BeforeValidator(as_list)], ()


def _numbers_of(kind: Any) -> Any:
    end = (kind | None, None)
    return create_model("Numbers", __base__=Numbers, values=_list_of(kind), low=end, high=end)


class TauSpace(_numbers_of(Tau)):  # type: ignore[misc]
    """`blocks` is `all` or a list. A list inside it is a group of blocks that share one value."""

    blocks: Annotated[tuple[tuple[Block, ...], ...] | None, BeforeValidator(_as_groups)] = None

    @model_validator(mode="after")
    def _blocks_once(self) -> Self:
        named = [block for group in self.blocks or () for block in group]
        if self.blocks is not None and (
            not (self.blocks and all(self.blocks)) or len(named) != len(set(named))
        ):
            raise ValueError("blocks must name at least one block, and each block once.")
        return self


_DIMENSIONS: dict[str, Any] = {
    name: (_numbers_of(option.written) | None, None)
    if isinstance(option.default, float)
    else _list_of(option.written)
    for name, option in OPTIONS.items()
    if option.searchable
}


class Space(create_model("Dimensions", __base__=Record, **_DIMENSIONS)):  # type: ignore[misc]
    SKIPS_NULLS: ClassVar[bool] = True

    tau: TauSpace | None = None

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if not self.identity():
            raise ValueError("names nothing to search. Add a dimension, such as tau: {low: 0, high: 2}.")
        if self.abandonment and not self.abandonment.choices():
            raise ValueError(
                "each abandonment value is a training job, so give a list, or a range with a step."
            )
        return self

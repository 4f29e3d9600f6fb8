"""The search space as a sweep file states it: a list is a choice, `low` and `high` a range."""

import json
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    create_model,
    model_serializer,
    model_validator,
)

from cdfsl_bench.records.base import Record, as_list, suggest
from cdfsl_bench.records.features import Block
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.text import flow
from cdfsl_bench.records.values import Tau

MAX_STEPS = 1000
# The options that hold keys of their own, which are searched as `hook.share` or `tau.3`.
WITH_KEYS = ("tau", "hook", "head", "training_loss", "features", "normalization")


class Numbers(Record):
    """Either `values`, or a range from `low` to `high`: in steps if `step` is given, or on a `log` scale."""

    values: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    step: Annotated[float, Field(gt=0)] | None = None
    log: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Numbers) else {"values": value}

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.values and (self.low, self.high, self.step, self.log) == (None, None, None, False):
            return self
        if self.values or self.low is None or self.high is None:
            raise ValueError("needs either a list of values, or both low and high.")
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.step and not 1 - 1e-9 <= (self.high - self.low) / self.step <= MAX_STEPS:
            raise ValueError(f"step must fit between low and high 1 to {MAX_STEPS} times.")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log scale needs a low above 0, and no step.")
        if isinstance(self.low, int) and self.step and not self.step.is_integer():
            raise ValueError("counts whole numbers, so its step must be one.")
        return self

    @property
    def whole(self) -> bool:
        """Whether the option takes whole numbers only."""
        return isinstance(self.values[0] if self.values else self.low, int)

    def choices(self) -> tuple[float, ...]:
        """Every value, or nothing for a range without steps."""
        if self.low is None or self.high is None or self.step is None:
            return self.values
        count = int((self.high - self.low) / self.step + 1e-9) + 1
        values = (round(self.low + index * self.step, 10) for index in range(count))
        return tuple(map(int, values) if self.whole else values)


def _as_groups(blocks: Any) -> Any:
    if blocks == "all":
        return None
    return blocks if blocks is None else [as_list(group) for group in as_list(blocks)]


def _list_of(kind: Any) -> Any:
    return Annotated[tuple[kind, ...], BeforeValidator(as_list)]


def _numbers_of(kind: Any) -> Any:
    end = (kind | None, None)
    return create_model("Numbers", __base__=Numbers, values=(_list_of(kind), ()), low=end, high=end)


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


Values = Numbers | tuple[Any, ...]
_WholeNumbers = _numbers_of(int)


def _values_of_key(name: str, written: Any) -> Values:
    """We do not know a keyword's type. A range of it counts whole numbers where its step and ends are such."""
    if isinstance(written, Numbers):
        return written
    if not isinstance(written, dict):
        return tuple(json.loads(json.dumps(as_list(written), default=str)))
    numbers = [written.get(key) for key in ("low", "high", "step")]
    counts = all(isinstance(each, int | float) and float(each).is_integer() for each in numbers)
    return (_WholeNumbers if counts else Numbers).checked(written, f"{name}: ")


_DIMENSIONS: dict[str, Any] = {
    name: (_numbers_of(option.written) | None, None)
    if isinstance(option.default, int | float)
    else (_list_of(option.written), ())
    for name, option in OPTIONS.items()
}


class Space(create_model("Dimensions", __base__=Record, **_DIMENSIONS)):  # type: ignore[misc]
    SKIPS_NULLS: ClassVar[bool] = True

    tau: TauSpace | None = None
    # By names such as `hook.share`, which a file writes beside the options.
    inner: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _gather_inner_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        options, inner = {}, dict(values.get("inner") or {})
        for name, value in values.items():
            option, dot, _ = str(name).partition(".")
            if dot and option not in WITH_KEYS:
                raise ValueError(f'"{option}" holds no keys to search. {suggest(option, WITH_KEYS)}')
            if dot:
                inner[name] = value
            elif name in WITH_KEYS and isinstance(value, dict) and "use" not in value:
                # `--set` writes `hook.share` as a key inside a key.
                own = {key: each for key, each in value.items() if name == "tau" and not str(key).isdecimal()}
                inner |= {f"{name}.{key}": each for key, each in value.items() if key not in own}
                options[name] = own or None
            else:
                options[name] = value
        return options | {
            "inner": {name: _values_of_key(name, each) for name, each in inner.items() if each is not None}
        }

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.searched():
            raise ValueError("names nothing to search. Add a dimension, such as tau: {low: 0, high: 2}.")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Any) -> dict[str, Any]:
        values = dump(self)
        inner = values.pop("inner", {})
        return values | inner

    def searched(self) -> dict[str, Values]:
        """By the name of an option or of a key inside one."""
        return {name: getattr(self, name) for name in OPTIONS if getattr(self, name)} | {
            name: values for name, values in self.inner.items() if values
        }

    def identity(self) -> dict[str, Any]:
        return self.searched()


def param_of(choice: Any) -> Any:
    """A choice as a trial's params hold it. One that is neither a number nor a name stands as its text."""
    written = choice.written() if isinstance(choice, Record) else choice
    return flow(written, 12) if isinstance(written, dict | list | tuple) else written

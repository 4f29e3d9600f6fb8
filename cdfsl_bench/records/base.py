"""The base of every frozen value, and how a value becomes a key."""

import difflib
import hashlib
import json
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.omitted import OMITTED

# Goes up when a fix changes results, so that nothing computed before the fix is reused.
NUMERICS_VERSION = 1


class Record(BaseModel):
    """An immutable value that refuses unknown fields.

    Its key leaves out the values in `OMITTED`, and the fields in `UNHASHED`: labels and paths, which alter no result.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    UNHASHED: ClassVar[frozenset[str]] = frozenset()
    # Whether a key that is written without a value counts as left out.
    SKIPS_NULLS: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            values = {name: each for name, each in values.items() if each is not None or not cls.SKIPS_NULLS}
            for name in values:
                if name not in cls.model_fields:
                    raise ValueError(f'unknown key "{name}". {suggest(str(name), cls.model_fields)}')
        return values

    @classmethod
    def checked(cls, values: Any, where: str = "") -> Self:
        """Build the record from what a user typed, reporting every mistake in one `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = dict.fromkeys(_explain(detail) for detail in error.errors())
            raise InputError("\n".join(f"{where}{problem}" for problem in problems)) from None

    @classmethod
    def taken_from(cls, keywords: dict[str, Any], **values: Any) -> Self:
        """Build the record from those of a call's keywords that are its fields, and remove them."""
        return cls.checked(
            {name: keywords.pop(name) for name in cls.model_fields if name in keywords} | values
        )

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.checked({name: getattr(self, name) for name in self.model_fields_set} | changes)

    def identity(self) -> dict[str, Any]:
        """The fields that the key covers."""
        omitted, covered = _omitted(type(self)), {}
        for name in type(self).model_fields:
            if name in self.UNHASHED:
                continue
            value = getattr(self, name)
            if isinstance(value, Record):
                value = value.identity()
            if name not in omitted or value != omitted[name]:
                covered[name] = value
        return covered

    def written(self) -> Any:
        """As a user would write it."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def key(self) -> str:
        return key_of(NUMERICS_VERSION, self)


@cache
def _omitted(record: type) -> dict[str, Any]:
    return {name: value for each in record.__mro__ for name, value in OMITTED.get(each.__name__, {}).items()}


def as_list(value: Any) -> Any:
    """One value stands for a list of one, and a repeated value counts once."""
    if not isinstance(value, list | tuple):
        return [value]
    return [each for index, each in enumerate(value) if each not in value[:index]]


def key_of(*parts: Any) -> str:
    """32 hex digits that stand for some records and JSON values."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), default=Record.identity)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def seed_of(*parts: Any) -> int:
    """A 63-bit seed of its own for each purpose, so that no two random streams overlap."""
    return int(key_of(*parts)[:16], 16) >> 1


def suggest(word: str, choices: Iterable[str]) -> str:
    """The way out of a misspelling: the nearest choice, or else all of them."""
    names = list(choices)
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(names)}."


def _explain(detail: Any) -> str:
    place = ".".join(str(part) for part in detail["loc"] if part != "")
    if detail["type"] == "value_error":
        problem = str(detail["ctx"]["error"])
    elif detail["type"] == "missing":
        problem = "this key is required."
    elif detail["type"] == "model_type":
        problem = f"needs keys and values, not {detail['input']!r:.80}."
    else:
        problem = f"{detail['msg'].removeprefix('Input ')}, not {detail['input']!r:.80}."
    return f"{place}: {problem}" if place else problem

"""How a field of a method becomes an option: a key of sweep files, a flag, a keyword and a search dimension."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, get_args

from pydantic import create_model

from cdfsl_bench.records.base import Record


@dataclass(frozen=True)
class Option:
    """Stands in a field's annotation. `name`, `written` and `default` are the field's own unless given."""

    help: str
    metavar: str = "N"
    name: str = ""
    # The type that users write.
    written: Any = None
    default: Any = None
    searchable: bool = False
    # Whether it needs a backbone whose attention we control.
    attention: bool = False
    # The option that must be off its default for this one to count.
    switch: str | None = None
    # Where the value lives: the method's field that holds its record, or "", and its own field.
    section: str = ""
    field: str = ""


def find_options(record: type[Record], section: str = "") -> Iterator[tuple[str, Option]]:
    """The marked fields of a record and of the records in it, by name."""
    for name, field in record.model_fields.items():
        option = next((each for each in field.metadata if isinstance(each, Option)), None)
        if option is None:
            for kind in get_args(field.annotation) or [field.annotation]:
                if isinstance(kind, type) and issubclass(kind, Record):
                    yield from find_options(kind, name)
            continue
        written = option.written or Annotated[(field.annotation, *field.metadata)]
        default = option.default if field.is_required() else field.get_default(call_default_factory=True)
        found = replace(option, written=written, default=default, section=section, field=name)
        yield option.name or name, found


def record_of(options: Mapping[str, Option]) -> Any:
    """A base class with a field for each option, as users write it."""
    fields: dict[str, Any] = {name: (option.written, option.default) for name, option in options.items()}
    return create_model("Written", __base__=Record, **fields)

"""How a field of `Options` becomes a key of sweep files, a flag, a keyword and a search dimension."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import create_model

from cdfsl_bench.records.base import Record


@dataclass(frozen=True)
class Option:
    """Stands in a field's annotation."""

    # Where a method keeps the value, such as "training.epochs" or "head".
    place: str
    help: str
    metavar: str = "N"
    # The option that must be on for this one to count.
    switch: str | None = None
    # Whether a value may name the user's own code.
    plugin: bool = False
    # The field's own type and default, which `find_options` fills in.
    written: Any = None
    default: Any = None

    @property
    def section(self) -> str:
        return self.place.rpartition(".")[0]

    @property
    def field(self) -> str:
        return self.place.rpartition(".")[2]


def find_options(record: type[Record]) -> dict[str, Option]:
    found = {}
    for name, field in record.model_fields.items():
        [option] = [each for each in field.metadata if isinstance(each, Option)]
        found[name] = replace(
            option,
            written=Annotated[(field.annotation, *field.metadata)],
            default=field.get_default(call_default_factory=True),
        )
    return found


def record_of(options: Mapping[str, Option]) -> Any:
    """A base class with a field for each of these options."""
    fields: dict[str, Any] = {name: (option.written, option.default) for name, option in options.items()}
    return create_model("Written", __base__=Record, **fields)

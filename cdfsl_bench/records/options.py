"""A method's options as users write them: in a sweep file, as flags or as keywords."""

from collections.abc import Mapping
from typing import Any

from cdfsl_bench.records.method import OPTIONS, READING_OPTIONS
from cdfsl_bench.records.schema import record_of


class Options(record_of(OPTIONS)):  # type: ignore[misc]
    """Only the keys that were written count."""

    def given(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set
        }


class Reading(record_of({name: OPTIONS[name] for name in READING_OPTIONS})):  # type: ignore[misc]
    """What the user says about weights. None leaves it to the model and the checkpoint."""


AS_NAMED = Reading()


def overlay(options: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`tau` changes only the blocks that it names."""
    tau = {str(block): value for block, value in changes.get("tau", {}).items()}
    if "all" not in tau:
        tau = {str(block): value for block, value in options.get("tau", {}).items()} | tau
    return {**options, **changes} | ({"tau": tau} if tau else {})

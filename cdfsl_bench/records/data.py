"""Where a data set is, and how its images become pixels."""

from typing import Any

from pydantic import model_validator

from cdfsl_bench.records.base import Record


class Data(Record):
    """A folder, archive, CSV, JSON list or known name, with the options for reading it."""

    data: str
    name: str | None = None
    split: str | None = None
    reroot: str | None = None
    skip_damaged: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"data": str(value)} if isinstance(value, str | int) else value


class Preprocessing(Record):
    """A bilinear resize to a square of int(1.15 * size) and a centre crop; uncropped, a resize to `size`."""

    size: int
    crop: bool = True

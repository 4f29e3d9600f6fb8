"""Where a data set is, and how its images become pixels."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from cdfsl_bench.records.base import Record


class Data(Record):
    """A folder, archive, CSV, JSON list or known name, with the options for reading it."""

    data: Annotated[str, Field(description="A path or a known name. It may stand alone.")]
    name: Annotated[str | None, Field(description="The name on results.")] = None
    pattern: Annotated[str | None, Field(description="What a path means, as in `{label}/{group}/*`.")] = None
    file_column: Annotated[str | None, Field(description="A table's column of images.")] = None
    label_column: Annotated[str | None, Field(description="A table's column of classes.")] = None
    group_column: Annotated[str | None, Field(description="A table's column of groups.")] = None
    groups: Annotated[Literal["auto", "apart", "ignored"], Field(description="Overrides the protocol's.")] = (
        "auto"
    )
    split: Annotated[str | None, Field(description="Only train (or base), val, or test (or novel).")] = None
    reroot: Annotated[
        str | None, Field(description="OLD=NEW replaces the start of a label file's paths.")
    ] = None
    skip_damaged: Annotated[bool, Field(description="Leave out unreadable and missing files.")] = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"data": str(value)} if isinstance(value, str | int | PurePath) else value

    @field_validator("data")
    @classmethod
    def _not_empty(cls, data: str) -> str:
        if not data.strip():
            raise ValueError("needs a path or a known name, not empty text.")
        return data

    @field_validator("pattern", "file_column", "label_column", "group_column", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError("needs quotes around it, since it starts with a brace.")
        return str(value) if isinstance(value, int) else value

    @field_validator("reroot")
    @classmethod
    def _old_and_new(cls, reroot: str | None) -> str | None:
        if reroot is not None and not all(reroot.partition("=")):
            raise ValueError(f'needs OLD=NEW, such as /home/me/images=./images, not "{reroot}".')
        return reroot


class Preprocessing(Record):
    """A bilinear resize to a square of int(1.15 * size) and a centre crop; uncropped, a resize to `size`."""

    size: int
    crop: bool = True

    @property
    def side(self) -> int:
        """Of the square before the crop."""
        return int(1.15 * self.size) if self.crop else self.size

"""Where a data set is, and how its images become pixels."""

from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from cdfsl_bench.records.base import Record, as_list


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
    names: Annotated[
        dict[str, str] | str | None,
        Field(description="What a text tower calls the classes, or a file of that."),
    ] = None
    template: Annotated[
        tuple[str, ...],
        BeforeValidator(as_list),
        Field(description="A sentence with {} for a name, or several."),
    ] = ()

    def __hash__(self) -> int:
        """`names` may be a dictionary."""
        return hash(self.data)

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

    @field_validator("names", mode="before")
    @classmethod
    def _names_as_text(cls, names: Any) -> Any:
        if names is None or isinstance(names, str | PurePath):
            return names and str(names)
        if not isinstance(names, dict) or not all(type(each) in (str, int) for each in names.values()):
            raise ValueError("needs a name for each class, as in {SeaLake: sea or lake}, or a file of them.")
        return {str(label): str(name) for label, name in names.items()}

    @field_validator("template")
    @classmethod
    def _have_a_place_for_the_name(cls, templates: tuple[str, ...]) -> tuple[str, ...]:
        if lacking := [each for each in templates if "{}" not in each]:
            raise ValueError(
                f'needs {{}} where the name goes, as in "a photo of a {{}}.", not {lacking[0]!r:.80}.'
            )
        return templates

    @field_validator("reroot")
    @classmethod
    def _old_and_new(cls, reroot: str | None) -> str | None:
        if reroot is not None and not all(reroot.partition("=")):
            raise ValueError(f'needs OLD=NEW, such as /home/me/images=./images, not "{reroot}".')
        return reroot


class Prompts(Record):
    """What a text tower reads: each class's name, in each template."""

    names: dict[str, str]
    templates: tuple[str, ...]

    def sentences(self, label: str) -> list[str]:
        return [template.replace("{}", self.names[label]) for template in self.templates]


class Preprocessing(Record):
    """A bilinear resize to a square of int(1.15 * size) and a centre crop; uncropped, a resize to `size`."""

    size: int
    crop: bool = True

    @property
    def side(self) -> int:
        """Of the square before the crop."""
        return int(1.15 * self.size) if self.crop else self.size

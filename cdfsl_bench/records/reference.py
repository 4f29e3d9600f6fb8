"""The keys of a sweep file as a page, written from the schema. `docs/keys.md` is a copy."""

import json
from collections.abc import Iterable

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Finetune
from cdfsl_bench.records.options import BACKBONE_OPTIONS, OPTIONS
from cdfsl_bench.records.spec import (
    BackboneSpec,
    MethodSpec,
    ProtocolSpec,
    Resources,
    SearchSpec,
    SourceSpec,
)

INTRODUCTION = """# Keys of a sweep file

`cdfsl-bench keys` prints this page. Defaults are in brackets. A method's keys are also flags, such as `--image-size`,
and Python keywords. `cdfsl-bench COMMAND --help` lists each command's flags.
"""


def keys_page() -> str:
    own_keys = [
        name for name in MethodSpec.model_fields if name not in {*BACKBONE_OPTIONS, *SourceSpec.model_fields}
    ]
    sections = [
        _section("`backbone`", BackboneSpec),
        _section("Each of `targets`, and `source.data`", Data),
        _section("`source`", SourceSpec),
        _section("`protocol`", ProtocolSpec),
        _section(
            "`method` and each of `methods`, besides the backbone's and training's keys", MethodSpec, own_keys
        ),
        _section("`finetune`", Finetune),
        _section("`search`", SearchSpec),
        _section("`resources`", Resources),
    ]
    return "\n".join([INTRODUCTION, *sections])


def _section(title: str, record: type[Record], names: Iterable[str] | None = None) -> str:
    lines = [f"## {title}", ""]
    for name in names or record.model_fields:
        field = record.model_fields[name]
        text = field.description or _option_text(name)
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        shown = "" if default in (None, {}) else " (" + json.dumps(default).strip('"') + ")"
        lines.append(f"- `{name}`{shown}: {text}")
    return "\n".join(lines) + "\n"


def _option_text(name: str) -> str:
    option = OPTIONS[name]
    if "|" in option.metavar:
        return f"{option.help} One of {option.metavar.replace('|', ', ')}."
    return option.help

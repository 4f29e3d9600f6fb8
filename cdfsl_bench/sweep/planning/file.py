"""Reading a sweep file, with `--set` and `--target` applied and every path made absolute."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdfsl_bench.data import locate
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.options import OPTIONS
from cdfsl_bench.records.paths import absolute
from cdfsl_bench.records.shipped import shipped_sweeps
from cdfsl_bench.records.spec import SearchSpec, SweepSpec
from cdfsl_bench.records.text import parse_yaml, walk

MAX_BYTES = 256 * 1024


@dataclass(frozen=True)
class SweepFile:
    spec: SweepSpec
    # Where the user's plug-in modules are looked for.
    folder: Path


def read_sweep(
    file: str | Path,
    targets: Sequence[str | Path] = (),
    settings: Sequence[str] = (),
    reading: dict[str, Any] | None = None,
) -> SweepFile:
    """`file` is a path or a shipped sweep's name. Paths in it are relative to it; typed ones are not.

    `reading` has the keys that say how to read `targets`.
    """
    path, folder = Path(file), Path(file).resolve().parent
    if not path.is_file():
        shipped = shipped_sweeps()
        if str(file).removesuffix(".yaml") not in shipped:
            raise InputError(
                f"the sweep file {file} does not exist. The shipped sweeps are: {', '.join(shipped)}."
            )
        path = shipped[path.stem]
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES // 1024} KiB, the limit for a sweep file.")
    values = parse_yaml(path.read_bytes(), str(file))
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold keys and values. `cdfsl-bench init` writes an example.")

    typed = {str(target) for target in targets}
    for setting in settings:
        place, equals, text = setting.partition("=")
        if not equals or not all(place.split(".")):
            raise InputError(f'--set needs KEY=VALUE, such as search.trials=50, not "{setting}".')
        value = parse_yaml(text, f"--set {place}")
        values = _with_value(values, place.strip().split("."), value, setting)
        typed |= {each for each in walk(value) if isinstance(each, str)}
    if targets:
        values["targets"] = [{"data": str(target), **(reading or {})} for target in targets]
    elif reading:
        raise InputError(f"this flag is for a --target. In {file}, write `{min(reading)}` beside `data`.")
    _refuse_flags_as_numbers(values, f"{file}: ")
    spec = SweepSpec.checked(
        values if values.get("name") is not None else values | {"name": path.stem}, f"{file}: "
    )
    if not spec.targets:
        raise InputError(f"{file} names no target. Add --target DATA, or a `targets` list to the file.")
    return SweepFile(_with_absolute_paths(spec, folder, typed), folder)


def _refuse_flags_as_numbers(value: Any, where: str) -> None:
    """Left alone, `tau: {11: true}` would be read as 1."""
    if re.search(
        r"\.(trained|skip_damaged|log)\.(\d+\.)?$|\.(hook|head|training_loss)\.(?!\d+\.$).| callbacks\.(\d+\.)?\D",
        where,
    ):
        return  # These are flags, or a plug-in's own keywords.
    if isinstance(value, bool):
        raise InputError(f"{where[:-1]}: needs a number or text, not {str(value).lower()}.")
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_flags_as_numbers(inner, f"{where}{name}.")


def _with_value(section: Any, place: list[str], value: Any, setting: str, above: str = "") -> Any:
    """A changed copy, since an alias may share the section with other keys."""
    if not place:
        return value
    if isinstance(section, str) and above in OPTIONS and OPTIONS[above].plugin:
        section = {"use": section}
    if not isinstance(section, dict | None):
        raise InputError(
            f'--set {setting}: the key above "{place[0]}" holds a list or one value. Set it whole.'
        )
    section = {str(name): each for name, each in (section or {}).items()}
    return section | {place[0]: _with_value(section.get(place[0]), place[1:], value, setting, place[0])}


def _with_absolute_paths(spec: SweepSpec, folder: Path, typed: set[str]) -> SweepSpec:
    def base(text: str) -> Path:
        return Path.cwd() if text in typed else folder

    def file_at(text: str) -> Path:
        return absolute(text, base(text))

    def data_at(data: Data) -> Data:
        return locate(data, base(data.data))

    def path_at(name: str, text: Any) -> Any:
        is_path = isinstance(text, str) and (
            name in ("checkpoint", "seen") or (name == "model" and file_at(text).is_dir())
        )
        return str(file_at(text)) if is_path else text

    def weights_at(section: Any) -> Any:
        changes = {name: path_at(name, getattr(section, name)) for name in section.model_fields_set}
        if "vary" in changes:
            changes["vary"] = {
                name: [path_at(name, each) for each in values] for name, values in section.vary.items()
            }
        return section.replace(**changes)

    def searched_weights_at(search: SearchSpec) -> SearchSpec:
        space = search.space
        named = [name for name in ("model", "checkpoint") if getattr(space, name)]
        return search.replace(
            space=space.replace(
                **{name: [path_at(name, each) for each in getattr(space, name)] for name in named}
            )
        )

    return spec.replace(
        search=spec.search and searched_weights_at(spec.search),
        backbone=weights_at(spec.backbone),
        source=spec.source and spec.source.replace(data=data_at(spec.source.data)),
        targets=[data_at(target) for target in spec.targets],
        method=weights_at(spec.method),
        methods={name: weights_at(method) for name, method in spec.methods.items()},
    )

"""Reading a sweep file, with `--set` and `--target` applied and every path made absolute."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from cdfsl_bench.data import locate
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import MethodSpec, SweepSpec

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000


@dataclass(frozen=True)
class SweepFile:
    spec: SweepSpec
    # Where the user's plug-in modules are looked for.
    folder: Path


def shipped_sweeps() -> dict[str, Path]:
    files = Path(str(resources.files("cdfsl_bench.sweeps"))).glob("*.yaml")
    return {path.stem: path for path in sorted(files)}


def read_sweep(
    file: str | Path, targets: Sequence[str | Path] = (), settings: Sequence[str] = ()
) -> SweepFile:
    """`file` is a path or a shipped sweep's name. Paths in it are relative to it; typed ones are not."""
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
    values = _parse(path.read_bytes(), str(file))
    if not isinstance(values, dict):
        raise InputError(f"{file} must hold keys and values. `cdfsl-bench init` writes an example.")

    typed = {str(target) for target in targets}
    for setting in settings:
        place, equals, text = setting.partition("=")
        if not equals or not all(place.split(".")):
            raise InputError(f'--set needs KEY=VALUE, such as search.trials=50, not "{setting}".')
        value = _parse(text, f"--set {place}")
        values = _with_value(values, place.strip().split("."), value, setting)
        typed |= {each for each in _walk(value) if isinstance(each, str)}
    if targets:
        values["targets"] = [str(target) for target in targets]
    _refuse_flags_as_numbers(values, f"{file}: ")
    spec = SweepSpec.checked(
        values if values.get("name") is not None else values | {"name": path.stem}, f"{file}: "
    )
    if not spec.targets:
        raise InputError(f"{file} names no target. Add --target DATA, or a `targets` list to the file.")
    return SweepFile(_with_absolute_paths(spec, folder, typed), folder)


def _parse(content: bytes | str, where: str) -> Any:
    try:
        values = YAML(typ="safe", pure=True).load(content)
        # Aliases let a few lines stand for billions of values.
        if next(islice(_walk(values), MAX_VALUES, None), _walk) is not _walk:
            raise InputError(f"{where} expands to over {MAX_VALUES:,} values, the limit for a sweep file.")
    except MarkedYAMLError as error:
        problem = str(error.problem)
        if isinstance(error, DuplicateKeyError):
            problem = problem.partition(" with value")[0] + ". Keep one of the two"
        elif "'\\t'" in problem:
            problem = "YAML allows no tab here. Use spaces"
        elif "\xa0" in (error.problem_mark.buffer or ""):
            problem += ". The text has no-break spaces, as from a web page. Retype them"
        raise InputError(f"{where}, line {error.problem_mark.line + 1}: {problem}.") from None
    except YAMLError as error:
        raise InputError(
            f"{where} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
        ) from None
    except RecursionError:
        raise InputError(f"{where} is nested too deeply, or refers to itself.") from None
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"{where} holds a value that YAML cannot read: {error}. Put it in quotes.") from None
    return values


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _walk(inner)


def _refuse_flags_as_numbers(value: Any, where: str) -> None:
    """Left alone, `tau: {11: true}` would be read as 1."""
    if isinstance(value, bool) and not where.endswith((".trained.", ".skip_damaged.")):
        raise InputError(f"{where[:-1]}: needs a number or text, not {str(value).lower()}.")
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_flags_as_numbers(inner, f"{where}{name}.")


def _with_value(section: Any, place: list[str], value: Any, setting: str) -> Any:
    """A changed copy, since an alias may share the section with other keys."""
    if not place:
        return value
    if not isinstance(section, dict | None):
        raise InputError(
            f'--set {setting}: the key above "{place[0]}" holds a list or one value. Set it whole.'
        )
    section = {str(name): each for name, each in (section or {}).items()}
    return section | {place[0]: _with_value(section.get(place[0]), place[1:], value, setting)}


def _with_absolute_paths(spec: SweepSpec, folder: Path, typed: set[str]) -> SweepSpec:
    def base(text: str) -> Path:
        return Path.cwd() if text in typed else folder

    def file_at(text: str) -> Path:
        return (base(text) / Path(text.replace("\\", "/")).expanduser()).resolve()

    def data_at(data: Data) -> Data:
        return locate(data, base(data.data))

    def method_at(method: MethodSpec) -> MethodSpec:
        return method.replace(checkpoint=str(file_at(method.checkpoint))) if method.checkpoint else method

    backbone = spec.backbone
    if backbone.checkpoint:
        backbone = backbone.replace(checkpoint=str(file_at(backbone.checkpoint)))
    if file_at(backbone.model).is_dir():
        backbone = backbone.replace(model=str(file_at(backbone.model)))
    return spec.replace(
        backbone=backbone,
        source=spec.source and spec.source.replace(data=data_at(spec.source.data)),
        targets=[data_at(target) for target in spec.targets],
        method=method_at(spec.method),
        methods={name: method_at(method) for name, method in spec.methods.items()},
    )

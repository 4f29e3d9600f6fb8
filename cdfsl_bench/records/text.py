"""YAML as users type it, in a sweep file or after a flag."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from cdfsl_bench.records.errors import InputError

MAX_VALUES = 100_000


def parse_yaml(content: bytes | str, where: str) -> Any:
    try:
        values = YAML(typ="safe", pure=True).load(content)
        # Aliases let a few lines stand for billions of values.
        if len(list(islice(walk(values), MAX_VALUES + 1))) > MAX_VALUES:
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


def walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from walk(inner)


def flow(value: Any, digits: int = 4) -> str:
    """A value as a sweep file spells it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {flow(each, digits)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(flow(each, digits) for each in value)}]"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value)


def describe(options: Mapping[str, Any]) -> str:
    return flow(dict(options))[1:-1] or "the untouched backbone"


def file_stems(names: Iterable[str]) -> list[str]:
    """Distinct names that any file system takes, also one that ignores case."""
    stems: dict[str, str] = {}
    for name in names:
        stem = base = re.sub(r"[^\w-]+", "-", name).strip("-").encode()[:90].decode(errors="ignore")
        copies = 1
        while stem.lower() in stems:
            copies += 1
            stem = f"{base}-{copies}"
        stems[stem.lower()] = stem
    return list(stems.values())


def trial_name(study: str, number: int) -> str:
    """As our pages, the Ray dashboard and messages call it."""
    return f"{study} trial {number}"


def some(names: Iterable[str]) -> str:
    """The first three, for a message."""
    listed = list(names)
    return ", ".join(listed[:3] + ["..."] * (len(listed) > 3))

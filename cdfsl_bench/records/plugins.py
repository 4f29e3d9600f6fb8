"""A user's own hook, head or training loss, named as `module:object`, with its keywords."""

import inspect
import json
import shlex
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError, WorkError, is_disk_full
from cdfsl_bench.records.importer import activate, import_own, own_files


def _check_written(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("use"), str):
        return value if len(value) > 1 else value["use"]
    if not isinstance(value, str):
        raise ValueError('needs a name, or `use` and its keywords, as in {use: "idea:Shuffle", share: 0.3}.')
    return value


# A name, or {"use": the name, **keywords}.
PluginName = Annotated[JsonValue, AfterValidator(_check_written)]


class Plugin(Record):
    """`digest` covers the source file and the user's own modules that it imports, so an edit makes new results."""

    UNHASHED = frozenset({"folder"})

    name: str
    digest: str
    # Empty in an imported row, whose plug-ins are never loaded.
    folder: str
    transductive: bool = False
    # True for a head or hook that gets its images in a random order. Without it, a stored result may have read
    # their classes from their order.
    shuffled: bool = False
    keywords: dict[str, JsonValue] = Field(default_factory=dict)

    def written(self) -> str | dict[str, Any]:
        return {"use": self.name, **self.keywords} if self.keywords else self.name


def resolve_plugin(written: str | dict[str, Any], folder: Path) -> Plugin:
    """Look for the module in `folder`, then among the installed packages."""
    name, keywords = name_and_keywords(written)
    found, digest = _import_callable(name, str(folder), keywords)
    transductive = bool(getattr(getattr(found, "func", found), "transductive", False))
    return Plugin(name=name, digest=digest, folder=str(folder), transductive=transductive, keywords=keywords)


def resolve_shuffled(written: str | dict[str, Any], folder: Path) -> Plugin:
    return resolve_plugin(written, folder).replace(shuffled=True)


def load_plugin(plugin: Plugin) -> Callable[..., Any]:
    """A new instance of a class, or the function, with the keywords given to it."""
    if not plugin.folder:
        written = json.dumps(plugin.written()) if plugin.keywords else plugin.name
        raise InputError(
            f'"{plugin.name}" is code that an imported row names, so it is not loaded. If you have that module '
            f"and trust it, name it yourself after --hook or --head: {shlex.quote(written)}"
        )
    found, digest = _import_callable(plugin.name, plugin.folder, plugin.keywords)
    if digest != plugin.digest:
        raise InputError(
            f'the source of "{plugin.name}" has changed since this method was made. Run the sweep again.'
        )
    return found


def load_object(written: JsonValue, folder: Path) -> tuple[Plugin, Any]:
    """For an object that is no part of a method, such as a Tune callback."""
    name, keywords = name_and_keywords(written)
    found, digest = _import(name, str(folder), keywords)
    return Plugin(name=name, digest=digest, folder=str(folder), keywords=keywords), found


@contextmanager
def blaming(*plugins: Plugin | None) -> Iterator[None]:
    """A failure in the block becomes a message with the plug-in's name, file and line.

    Imports in the block find the modules of the plug-in's own folder.
    """
    names = [plugin.name for plugin in plugins if plugin]
    for plugin in filter(None, reversed(plugins)):
        activate(plugin.folder)
    try:
        yield
    except Exception as error:
        if not names or isinstance(error, InputError | WorkError | MemoryError) or is_disk_full(error):
            raise
        raise WorkError(" or ".join(f'"{name}"' for name in names) + f" failed: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """The error, and the last line of the user's own code that led to it."""
    files = own_files()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    place = ""
    if isinstance(error, SyntaxError):
        place = f" ({error.filename}, line {error.lineno})"
    elif frames:
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {getattr(error, 'msg', None) or error!s:.500}{place}"


def name_and_keywords(written: Any) -> tuple[str, dict[str, Any]]:
    keywords = {"use": written} if isinstance(written, str) else dict(written)
    return keywords.pop("use"), keywords


def _import_callable(name: str, folder: str, keywords: dict[str, Any]) -> tuple[Callable[..., Any], str]:
    found, digest = _import(name, folder, keywords)
    if not callable(found):
        raise InputError(f'"{name}" must be a function, or a class whose instances can be called.')
    return found, digest


def _import(name: str, folder: str, keywords: dict[str, Any]) -> tuple[Any, str]:
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise InputError(f'"{name}" must have the form module:object, such as mylab.losses:step.')
    try:
        module, digest = import_own(module_name, folder)
        found = getattr(module, attribute)
        if isinstance(found, type):
            found = found(**keywords)
        elif keywords:
            inspect.signature(found).bind_partial(**keywords)
            found = partial(found, **keywords)
    except Exception as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError):
            hint = f" Modules are looked for in {folder} and among the installed packages."
        raise InputError(f'cannot load "{name}": {_cause(error)}.{hint}') from None
    return found, digest

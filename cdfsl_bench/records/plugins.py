"""A user's own hook, head or training loss, named as `module:object`, with its keywords."""

import hashlib
import importlib.util
import inspect
import json
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, JsonValue

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError, WorkError, is_disk_full

_loaded_digests: dict[str, str] = {}


def _check_written(value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("use"), str):
        return value if len(value) > 1 else value["use"]
    if not isinstance(value, str):
        raise ValueError('needs a name, or `use` and its keywords, as in {use: "idea:Shuffle", share: 0.3}.')
    return value


# A name, or {"use": the name, **keywords}.
PluginName = Annotated[JsonValue, AfterValidator(_check_written)]


class Plugin(Record):
    """`digest` covers the source file, so an edit makes new results."""

    UNHASHED = frozenset({"folder"})

    name: str
    digest: str
    # Empty in an imported row, whose plug-ins are never loaded.
    folder: str
    transductive: bool = False
    keywords: dict[str, JsonValue] = Field(default_factory=dict)

    def written(self) -> str | dict[str, Any]:
        return {"use": self.name, **self.keywords} if self.keywords else self.name


def resolve_plugin(written: str | dict[str, Any], folder: Path) -> Plugin:
    """Look for the module in `folder`, then among the installed packages."""
    keywords = {"use": written} if isinstance(written, str) else dict(written)
    name = keywords.pop("use")
    found, digest = _import(name, str(folder), keywords)
    transductive = bool(getattr(getattr(found, "func", found), "transductive", False))
    return Plugin(name=name, digest=digest, folder=str(folder), transductive=transductive, keywords=keywords)


def load_plugin(plugin: Plugin) -> Callable[..., Any]:
    """A new instance of a class, or the function, with the keywords given to it."""
    if not plugin.folder:
        written = json.dumps(plugin.written()) if plugin.keywords else plugin.name
        raise InputError(
            f'"{plugin.name}" is code that an imported row names, so it is not loaded. If you have that module '
            f"and trust it, name it yourself after --hook or --head: {shlex.quote(written)}"
        )
    found, digest = _import(plugin.name, plugin.folder, plugin.keywords)
    if digest != plugin.digest:
        raise InputError(
            f'the source of "{plugin.name}" has changed since this method was made. Run the sweep again.'
        )
    return found


@contextmanager
def blaming(*plugins: Plugin | None) -> Iterator[None]:
    """A failure in the block becomes a message with the plug-in's name, file and line."""
    names = [plugin.name for plugin in plugins if plugin]
    try:
        yield
    except Exception as error:
        if not names or isinstance(error, InputError | WorkError | MemoryError) or is_disk_full(error):
            raise
        raise WorkError(
            " or ".join(f'"{name}"' for name in names) + f" failed: {_cause(error, names[0])}"
        ) from error


def _cause(error: Exception, name: str, file: str | None = None) -> str:
    """The error, and the last line of the plug-in's own file that led to it."""
    file = file or getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    if isinstance(error, SyntaxError):
        file, lines = error.filename, [error.lineno]
    place = f" ({file}, line {lines[-1]})" if lines else f" ({file})" if file else ""
    return f"{type(error).__name__}: {getattr(error, 'msg', None) or error!s:.500}{place}"


def _import(name: str, folder: str, keywords: dict[str, Any]) -> tuple[Callable[..., Any], str]:
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise InputError(f'"{name}" must have the form module:object, such as mylab.losses:step.')
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    file = None
    try:
        file = getattr(importlib.util.find_spec(module_name), "origin", None)
        module = importlib.import_module(module_name)
        source = Path(inspect.getfile(module)).read_bytes()
        digest = hashlib.sha256(source).hexdigest()[:32]
        if _loaded_digests.get(module_name) != digest:
            # The code that runs must be the code that was hashed, whatever an earlier import or a .pyc holds.
            exec(compile(source, inspect.getfile(module), "exec"), module.__dict__)
            _loaded_digests[module_name] = digest
        found = getattr(module, attribute)
        if isinstance(found, type):
            found = found(**keywords)
        elif keywords:
            inspect.signature(found).bind_partial(**keywords)
            found = partial(found, **keywords)
    except Exception as error:
        hint = "" if file else f" Modules are looked for in {folder} and among the installed packages."
        raise InputError(f'cannot load "{name}": {_cause(error, name, file)}.{hint}') from None
    if not callable(found):
        raise InputError(f'"{name}" must be a function, or a class whose instances can be called.')
    return found, digest

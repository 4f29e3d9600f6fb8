"""A user's own head or training loss, named as `module:object`."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError

PluginName = str
_loaded_digests: dict[str, str] = {}


class Plugin(Record):
    """A user's head or training loss. `digest` covers its source file, so an edit makes new results."""

    UNHASHED = frozenset({"folder"})

    name: str
    digest: str
    folder: str
    transductive: bool = False

    def written(self) -> str:
        return self.name


def resolve_plugin(name: str, folder: Path) -> Plugin:
    """Look for the module in `folder`, then among the installed packages."""
    found, digest = _import(name, str(folder))
    return Plugin(
        name=name, digest=digest, folder=str(folder), transductive=bool(getattr(found, "transductive", False))
    )


def load_plugin(plugin: Plugin) -> Callable[..., Any]:
    found, digest = _import(plugin.name, plugin.folder)
    if digest != plugin.digest:
        raise InputError(
            f'the source of "{plugin.name}" has changed since this method was made. Run the sweep again.'
        )
    return found


def _import(name: str, folder: str) -> tuple[Callable[..., Any], str]:
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise InputError(f'"{name}" must have the form module:object, such as mylab.losses:step.')
    if folder not in sys.path:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
        path = Path(inspect.getfile(module))
        source = path.read_bytes()
        digest = hashlib.sha256(source).hexdigest()[:32]
        if _loaded_digests.get(module_name) != digest:
            # The code that runs must be the code that was hashed, whatever an earlier import or a .pyc holds.
            exec(compile(source, path, "exec"), module.__dict__)
            _loaded_digests[module_name] = digest
        found = getattr(module, attribute)
        found = found() if isinstance(found, type) else found
    except Exception as error:
        raise InputError(
            f'cannot load "{name}": {type(error).__name__}: {error}. '
            f"Modules are looked for in {folder} and among the installed packages."
        ) from None
    if not callable(found):
        raise InputError(f'"{name}" must be a function, or a class whose instances can be called.')
    return found, digest

"""Importing a user's modules so that the code that runs is the code that was hashed.

Python keeps one module for each name, and trusts a .pyc whose source kept its size and its second. Here each
folder has its own set of modules, run from the bytes that were read, and an edit to any of them starts a new set.
"""

import builtins
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name
from types import ModuleType
from typing import Any, ClassVar

from cdfsl_bench.records.sources import STACK, Source, digest_of, read_source, read_sources

_importers: dict[str, "_Importer"] = {}


def import_own(name: str, folder: str) -> tuple[ModuleType, str]:
    """The module as its files are now, and their digest. It is looked for in `folder` first."""
    importlib.invalidate_caches()
    if folder not in _importers or _importers[folder].is_stale():
        _importers[folder] = _Importer(folder)
    return _importers[folder].load(name)


def activate(folder: str) -> None:
    """Let imports find this folder's modules, if any were loaded."""
    if folder in _importers:
        _importers[folder].activate()


def own_files() -> set[str | None]:
    return {source.file for importer in _importers.values() for source in importer.sources.values()}


class _Importer(Loader):
    """One folder's modules. Only those of the active importer are in `sys.modules`."""

    active: ClassVar["_Importer | None"] = None
    serves_read_sources = True

    def __init__(self, folder: str) -> None:
        self.sources: dict[str, Source] = {}
        self._modules: dict[str, ModuleType] = {}
        # The folder, and whatever its modules add to `sys.path`.
        self._paths = [folder]
        self._asked: set[str] = set()
        self._loading = False

    def is_stale(self) -> bool:
        self.activate()
        return any(read_source(name) != source for name, source in self.sources.items())

    def load(self, name: str) -> tuple[ModuleType, str]:
        self.activate()
        package, paths = name.partition(".")[0], list(sys.path)
        if package in STACK:
            module, source = importlib.import_module(name), read_source(name)
            if source is None:
                raise ImportError(f"{name} has no file that can be imported. Put the plug-in in a module")
            return module, digest_of(name, {name: source})
        self._loading = True
        try:
            self._adopt(read_sources([name], [package]))
            module = importlib.import_module(name)
        finally:
            self._loading = False
            self._paths[:0] = [path for path in sys.path if path not in paths]
        # Read again, since the import may have added to `sys.path`.
        sources = read_sources([name], [package])
        self._adopt(sources)
        return module, digest_of(name, {each: self.sources[each] for each in sources})

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        source = self.sources.get(name)
        if source is None or not source.is_python:
            return None
        spec = ModuleSpec(name, self, origin=source.file)
        spec.has_location = source.file is not None
        spec.submodule_search_locations = None if source.folders is None else list(source.folders)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name, source = module.__name__, self.sources[module.__name__]
        # An import inside a function may run when another folder's modules are the active ones.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        self._modules[name] = module
        try:
            exec(compile(source.content, source.file or name, "exec"), vars(module))
        except BaseException:
            del self._modules[name]
            raise

    def get_resource_reader(self, name: str) -> Any:
        """For `importlib.resources`."""
        return SourceFileLoader(name, str(self.sources[name].file)).get_resource_reader(name)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        self.activate()
        base = resolve_name("." * level + name, globals["__package__"]) if level else name
        names = {base, *(f"{base}.{each}" for each in fromlist or ())} - self._asked - self.sources.keys()
        sources = read_sources(names)
        if not self._loading and (unhashed := names & sources.keys()):
            raise ImportError(
                f"{min(unhashed)} could not be found when the plug-in was loaded, so an edit to it would go "
                "unnoticed. Import it at the top of the file"
            )
        self._adopt(sources)
        self._asked |= names
        return builtins.__import__(name, globals, locals, fromlist, level)

    def _adopt(self, sources: dict[str, Source]) -> None:
        """From now on these names are imported from these bytes, whatever was imported under them before."""
        for name, source in sources.items():
            if name in self._modules or (name in self.sources and not self._loading):
                continue
            self.sources[name] = source
            parent, _, last = name.rpartition(".")
            if source.is_python and name in sys.modules:
                del sys.modules[name]
                if parent in self._modules:
                    vars(self._modules[parent]).pop(last, None)

    def activate(self) -> None:
        if _Importer.active is self:
            return
        if _Importer.active:
            _Importer.active._leave()
        _Importer.active = self
        sys.meta_path.insert(0, self)
        sys.path[:0] = self._paths
        for name, source in self.sources.items():
            if source.is_python:
                sys.modules.pop(name, None)
        sys.modules.update(self._modules)

    def _leave(self) -> None:
        sys.meta_path.remove(self)
        for path in self._paths:
            with suppress(ValueError):
                sys.path.remove(path)
        for name in self._modules:
            sys.modules.pop(name, None)

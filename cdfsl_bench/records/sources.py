"""The user's own modules that a module can import, found by reading them, and their digest."""

import ast
import hashlib
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

# The product runs on these, so they are never imported anew, even from an editable install.
STACK = frozenset({"__main__", "cdfsl_bench", "numpy", "optuna", "ray", "timm", "torch", "torchvision"})


@dataclass(frozen=True)
class Source:
    # None for a package without an `__init__.py`.
    file: str | None
    content: bytes
    # Where its submodules are. None unless it is a package.
    folders: tuple[str, ...] | None

    @property
    def is_python(self) -> bool:
        return self.file is None or self.file.endswith(".py")


def read_sources(names: Iterable[str], packages: Iterable[str] = ()) -> dict[str, Source]:
    """Those of `names` that are the user's own, with all that they import. `packages` count even if installed."""
    own, found, seen = set(packages), {}, set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        if top not in own and not _is_own(top):
            continue
        waiting.append(name.rpartition(".")[0] or top)
        if source := read_source(name):
            found[name] = source
            waiting += _imports(name, source)
    return found


def read_source(name: str) -> Source | None:
    spec = _find(name)
    if spec is None:
        return None
    file = spec.origin if spec.has_location else None
    folders = None if spec.submodule_search_locations is None else tuple(spec.submodule_search_locations)
    return Source(file, Path(file).read_bytes() if file else b"", folders)


def digest_of(name: str, sources: dict[str, Source]) -> str:
    """For a module that imports no other code of the user's, it is the hash of its file alone."""
    digest = hashlib.sha256(sources[name].content)
    for other, source in sorted(sources.items()):
        if other != name and _has_code(source):
            digest.update(f"\0{other}\0".encode() + hashlib.sha256(source.content).digest())
    return digest.hexdigest()[:32]


def _find(name: str) -> ModuleSpec | None:
    """As an import would, but it runs no package and asks nothing of the modules that are loaded."""
    parent, _, last = name.rpartition(".")
    if parent:
        spec = _find(parent)
        folders = list(spec.submodule_search_locations or []) if spec else []
        return PathFinder.find_spec(last, folders)
    finders = [each for each in sys.meta_path if not getattr(each, "serves_read_sources", False)]
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def _is_own(top: str) -> bool:
    spec = _find(top) if top and top not in STACK else None
    if spec is None:
        return False
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    if all(_is_installed(top, Path(place)) for place in places):
        return False
    if top in sys.stdlib_module_names:
        raise ImportError(f"{spec.origin} has the name of one of Python's own modules. Rename it")
    return True


def _is_installed(top: str, place: Path) -> bool:
    return (
        bool({"site-packages", "dist-packages"} & set(place.parts))
        or place.is_relative_to(sysconfig.get_path("stdlib"))
        or any(place.parent.glob(f"{top}-*.dist-info"))
    )


@lru_cache(maxsize=1024)
def _parse(source: Source) -> ast.Module:
    """Empty for a file that does not parse: its import says why, if it is ever imported."""
    with suppress(SyntaxError, ValueError):
        return ast.parse(source.content if source.is_python else b"")
    return ast.Module([], [])


def _has_code(source: Source) -> bool:
    tree = _parse(source)
    docstrings = 0 if ast.get_docstring(tree) is None else 1
    return len(tree.body) > docstrings or not source.is_python


def _imports(name: str, source: Source) -> Iterator[str]:
    """Every name in the file that may be a module, also inside functions."""
    package = name if source.folders is not None else name.rpartition(".")[0]
    for node in ast.walk(_parse(source)):
        with suppress(ImportError):  # A relative import that leaves its package.
            match node:
                case ast.Import():
                    yield from (each.name for each in node.names)
                case ast.ImportFrom():
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{each.name}" for each in node.names)
                case ast.Assign([ast.Name("__all__")], ast.List(names) | ast.Tuple(names)):
                    yield from (f"{name}.{each.value!s}" for each in names if isinstance(each, ast.Constant))
                case ast.Call(
                    ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    [argument, *_],
                ):
                    yield from _named_by(argument, package, source)


def _named_by(argument: ast.expr, package: str, source: Source) -> Iterator[str]:
    """What a call of `import_module` may import. A computed name stands for every module that it could be."""
    match argument:
        case ast.Constant(str(name)):
            yield resolve_name(name, package)
        case ast.JoinedStr([ast.Constant(str(start)), *_]) | ast.BinOp(
            ast.Constant(str(start)), ast.Add()
        ) if "." in start:
            yield from _submodules(resolve_name(start, package).rpartition(".")[0] or package)
        case _ if package:
            yield from _submodules(package)
        case _:
            yield from (each.name for each in pkgutil.iter_modules([str(Path(str(source.file)).parent)]))


def _submodules(package: str) -> Iterator[str]:
    spec = _find(package)
    for each in pkgutil.iter_modules(list(spec.submodule_search_locations or []) if spec else []):
        yield f"{package}.{each.name}"
        if each.ispkg:
            yield from _submodules(f"{package}.{each.name}")

"""From a path or id as a list writes it to the file that it means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from cdfsl_bench.data.files import IMAGE_SUFFIXES, Tree, tidy_path
from cdfsl_bench.records.errors import InputError


class Finder:
    """Finds the files that the lists in one tree name."""

    def __init__(self, tree: Tree, reroot: str | None) -> None:
        self._tree = tree
        self._reroot = [tidy_path(side).rstrip("/") + "/" for side in reroot.split("=", 1)] if reroot else []
        self._root = f"{tree.path.as_posix()}/"

    def find(self, text: str, listed_in: str, hints: tuple[str, ...] = (), any_copy: bool = False) -> str:
        """The file's name in the tree, or else the path as written, to be reported as missing.

        A relative path is tried beside its list, and then as the end of any image's path, where letter
        case and the suffix may differ. Of several such images, the one in a folder that `hints` names wins.
        """
        path = tidy_path(text)
        if self._reroot and path.startswith(self._reroot[0]):
            path = self._reroot[1] + path.removeprefix(self._reroot[0])
        if is_absolute(path):
            return path.removeprefix(self._root)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(listed_in), path))
        if self._tree.stamp(beside) is not None:
            return beside
        ending = "/" + _loose(path)
        candidates = self._by_stem.get(ending.rpartition("/")[2], [])
        matches = [name for name, loose in candidates if loose.endswith(ending)]
        if len(matches) > 1:
            matches = [name for name in matches if name.endswith(posixpath.basename(path))] or matches
            for hint in hints:
                matches = [name for name in matches if hint in name.split("/")] or matches
        if len(matches) > 1 and not any_copy:
            raise InputError(
                f'"{text}" in {listed_in} could be {matches[0]} or {matches[1]}. '
                "Write each file's path from the folder that holds the list."
            )
        return matches[0] if matches else path

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[str, str]]]:
        index = defaultdict(list)
        for name in self._tree.images:
            loose = "/" + _loose(name)
            index[loose.rpartition("/")[2]].append((name, loose))
        return index


def is_absolute(path: str) -> bool:
    """On any system, since a list may come from another."""
    return re.match(r"/|[A-Za-z]:/", path) is not None


def _loose(path: str) -> str:
    path = unicodedata.normalize("NFKC", path).lower()
    return path.rpartition(".")[0] if path.endswith(IMAGE_SUFFIXES) else path

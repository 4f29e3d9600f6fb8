"""From a path or id as a list writes it to the file that it means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote, urlsplit

from cdfsl_bench.data.files import IMAGE_SUFFIXES, Folder, Tree, is_image, tidy_path
from cdfsl_bench.data.layouts.annotations import find_annotations
from cdfsl_bench.data.layouts.listing import SPLITS, split_within
from cdfsl_bench.records.errors import InputError

# A URL, or a path on a Label Studio server, which puts eight hex digits before an uploaded file's name.
_ADDRESS = re.compile(r"[a-z][a-z0-9-]+://[^\[\]/]+/|/data/(upload|local-files)/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_DEPTH_AROUND = 2


class Finder:
    """Finds the files that the lists in one tree name. One that `looks_around` also tries the folders beside it."""

    def __init__(self, tree: Tree, reroot: str | None, looks_around: bool = False) -> None:
        self._tree, self._looks_around = tree, looks_around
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
        elif _ADDRESS.match(text) and self._tree.stamp(path) is None:
            return self._downloaded(text, listed_in) or text
        if is_absolute(path):
            return path.removeprefix(self._root)
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(listed_in), path))
        if self._tree.stamp(beside) is not None:
            return beside
        matches = self._ending_in(path)
        if len(matches) > 1:
            matches = [name for name in matches if name.endswith(posixpath.basename(path))] or matches
            for hint in hints:
                matches = [name for name in matches if hint in name.split("/")] or matches
            for split in set(hints).intersection(SPLITS):
                matches = [
                    name for name in matches if split_within(posixpath.dirname(name)) == split
                ] or matches
        if len(matches) > 1:
            matches = [name for name in matches if name not in self._annotations] or matches
        return _only(matches[:1] if any_copy else matches, text, listed_in) or path

    def has(self, text: str, listed_in: str) -> bool:
        try:
            path = self.find(text, listed_in, any_copy=True)
        except InputError:
            return True
        return is_image(path) and self._tree.stamp(path) is not None

    def _downloaded(self, address: str, listed_in: str) -> str | None:
        """The image whose path shares the longest ending with an address. Nothing is fetched."""
        url = urlsplit(address)
        parts = unquote(url.query[2:] if url.query.startswith("d=") else url.path).split("/")
        for start in range(len(parts)):
            if matches := self._ending_in("/".join(parts[start:])):
                return _only(matches, address, listed_in)
        uploaded = _UPLOAD_PREFIX.sub("", parts[-1])
        return _only(self._by_uploaded_name.get(_as_uploaded(uploaded), []), address, listed_in)

    def _ending_in(self, path: str) -> list[str]:
        ending = "/" + _loose(path)
        candidates = self._by_stem.get(ending.rpartition("/")[2], [])
        return [name for name, loose in candidates if loose.endswith(ending)]

    @cached_property
    def _annotations(self) -> set[str]:
        return find_annotations(self._tree)

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._tree.images:
            index[_as_uploaded(posixpath.basename(name))].append(name)
        return index

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[str, str]]]:
        index, images = defaultdict(list), self._tree.images
        if self._looks_around and not images:
            images = [f"../{name}" for name in Folder(self._tree.path.parent, _DEPTH_AROUND).images]
        for name in images:
            loose = "/" + _loose(name)
            index[loose.rpartition("/")[2]].append((name, loose))
        return index


def is_absolute(path: str) -> bool:
    """On any system, since a list may come from another."""
    return re.match(r"/|[A-Za-z]:/", path) is not None


def _only(matches: list[str], text: str, listed_in: str) -> str | None:
    if len(matches) > 1:
        raise InputError(
            f'"{text}" in {listed_in} could be {matches[0]} or {matches[1]}. '
            "Write each file's path from the folder that holds the list."
        )
    return matches[0] if matches else None


def _as_uploaded(name: str) -> str:
    """Label Studio turns spaces in a name to underscores, and drops most punctuation."""
    return re.sub(r"[^\w.-]", "", _loose(name).replace(" ", "_"))


def _loose(path: str) -> str:
    path = unicodedata.normalize("NFKC", path).lower()
    return path.rpartition(".")[0] if path.endswith(IMAGE_SUFFIXES) else path

"""A tree of files by name, and the plain folder as one."""

import math
import os
import posixpath
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from cdfsl_bench.records.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".pgm", ".ppm", ".pnm"),
)
# Kept in the listing so that they are refused by name, and never left out unnoticed.
FOREIGN_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".dcm", ".nii", ".nii.gz")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# Files that a user may point at, for the images beside or inside them.
LIST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm", ".txt", ".npz")
# Files that may hold labels in a form that we do not read.
SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
UNREAD_SUFFIXES = (*SPREADSHEETS, ".mat", ".xml", ".pkl", ".npy", ".feather", ".arrow", ".yaml")
_OTHER_SUFFIXES = (*LIST_SUFFIXES, *UNREAD_SUFFIXES, *TAR_SUFFIXES, ".zip", ".safetensors")
NOT_READ = "file(s) without an image's suffix"
# `fit` draws a sheet beside its classifier, which may lie among the images.
SUSPECTS_ENDING = ".suspects.png"
MAX_FILES = 2_000_000
MAX_FILE_BYTES = 256 * 2**20

Reader = Callable[[], bytes]


class UnreadableError(Exception):
    """One file cannot be used. The message says why, and the caller says which."""


class Tree(ABC):
    """Files under names with forward slashes, whatever holds them."""

    path: Path

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Every file but the junk, sorted."""

    @abstractmethod
    def stamp(self, name: str) -> str | None:
        """Text that changes when the file does, or None if there is no such file."""

    @abstractmethod
    def read(self, name: str, head: int | None = None) -> bytes:
        """The file's content, or only its first `head` bytes."""

    def readers(self, names: Sequence[str]) -> Iterator[tuple[int, Reader]]:
        """For each name, its place in `names` and what reads it on any thread, in the order that is fastest."""
        return ((index, partial(self.read, name)) for index, name in enumerate(names))

    def close(self) -> None:  # noqa: B027
        """Let go of any open file."""

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image(name)]

    @cached_property
    def passed_over(self) -> list[str]:
        """The files that are neither images by their suffix, nor tables, archives or text."""
        others = [
            name for name in self.names if not (is_image(name) or name.lower().endswith(_OTHER_SUFFIXES))
        ]
        return list(filter(self._is_binary, others))

    def _is_binary(self, name: str) -> bool:
        try:
            return self.stamp(name) is not None and b"\0" in self.read(name, 512)
        except UnreadableError:
            return False


class Folder(Tree):
    """A name may also be absolute or lead out of the folder, as paths in a file list do."""

    def __init__(self, path: Path, depth: float = math.inf) -> None:
        self.path, self._depth = path, depth

    @cached_property
    def names(self) -> list[str]:
        found = []
        for name in _walk(self.path, "", frozenset(), self._depth):
            found.append(name)
            check_file_count(len(found), self.path)
        return sorted(found)

    def stamp(self, name: str) -> str | None:
        try:
            status = os.stat(os.path.join(self.path, name))  # noqa: PTH116, PTH118 - thrice pathlib's speed
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"

    def read(self, name: str, head: int | None = None) -> bytes:
        try:
            with (self.path / name).open("rb") as file:
                if head is None:
                    check_file_size(os.fstat(file.fileno()).st_size)
                return file.read(head)
        except OSError as error:
            raise UnreadableError(str(error.strerror).lower()) from None


def find_images(paths: Sequence[Path]) -> list[Path]:
    """The files named, and the images at any depth in the folders named, sorted."""
    found: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give image files, or folders that hold them.")
        folder = Folder(path)
        inside = [path / name for name in folder.images] if path.is_dir() else [path]
        if path.is_dir() and (others := folder.passed_over):
            print(f"note: left out {len(others):,} {NOT_READ}, such as {path / others[0]}", file=sys.stderr)
        if not inside:
            raise no_images(path)
        found.update(inside)
    return sorted(found)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + FOREIGN_SUFFIXES)


def is_junk(part: str) -> bool:
    """Whether a file or folder name is one that operating systems, Excel, notebooks or `fit` leave behind."""
    return (
        part.startswith((".", "~$"))
        or part.endswith(SUSPECTS_ENDING)
        or part in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")
    )


def tidy_path(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def no_images(path: Path) -> InputError:
    return InputError(
        f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}). If it holds archives, point at one of them "
        "or unpack them."
    )


def check_file_count(count: int, path: Path) -> None:
    if count > MAX_FILES:
        raise InputError(f"{path} holds more than the limit of {MAX_FILES:,} files. Point at a part of it.")


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UnreadableError(f"{size >> 20:,} MiB is past the limit of {MAX_FILE_BYTES >> 20} MiB a file")


def _walk(folder: Path, prefix: str, above: frozenset[Path], depth: float) -> Iterator[str]:
    real = folder.resolve()
    # A link may lead back to a folder that is being listed, and a search nearby passes over those of others.
    if real in above or len(above) > depth or not (depth == math.inf or os.access(folder, os.R_OK)):
        return
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not is_junk(entry.name)]
    for entry in kept:
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real}, depth)
        else:
            yield prefix + entry.name

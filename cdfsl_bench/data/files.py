"""A tree of files by name, and the plain folder as one."""

import os
import posixpath
import stat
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


class Folder(Tree):
    """A name may also be absolute or lead out of the folder, as paths in a file list do."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def names(self) -> list[str]:
        found = []
        for name in _walk(self.path, "", frozenset()):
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
        inside = [path / name for name in Folder(path).images] if path.is_dir() else [path]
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
        or part in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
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


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:
        return  # A link back to a folder that is being listed.
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not is_junk(entry.name)]
    for entry in kept:
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
        else:
            yield prefix + entry.name

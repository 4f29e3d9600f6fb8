"""Zip and tar archives as trees. Nothing is ever unpacked under a name that an archive chose."""

import lzma
import posixpath
import re
import tarfile
import threading
import zipfile
import zlib
from functools import cached_property, partial
from pathlib import Path

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.files import (
    Tree,
    UnreadableError,
    check_file_count,
    check_file_size,
    is_image,
    is_junk,
    tidy_path,
)
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.errors import InputError

# An archive may unpack to this many times its own size, or to the allowance if that is more.
MAX_EXPANSION = 100
EXPANSION_ALLOWANCE = 2**30

# Goes up when `_wanted` keeps more, so that a tar's earlier copy is not used.
_REPACK_VERSION = 4
CORRUPT = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)


class Zip(Tree):
    """`path` is what the user named, and `stored` the zip file that is read, where that is another."""

    def __init__(self, path: Path, stored: Path | None = None) -> None:
        self.path = path
        self._lock = threading.Lock()
        try:
            self._zip = zipfile.ZipFile(stored or path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            raise InputError(
                f"the file names in {path} are not UTF-8. Unpack it and point at the folder."
            ) from None
        except (*CORRUPT, NotImplementedError) as error:
            raise _corrupt(path, error) from None
        entries = self._zip.infolist()
        check_totals(path, len(entries), sum(entry.file_size for entry in entries))
        self._entries = {}
        for entry in entries:
            name = _inside(entry.filename, path)
            if entry.flag_bits & 1:
                raise InputError(f"{path} needs a password. Unpack it and point at the folder.")
            if _wanted(name) and not entry.filename.endswith(("/", "\\")):
                self._entries[name] = entry

    @cached_property
    def names(self) -> list[str]:
        return sorted(self._entries)

    def stamp(self, name: str) -> str | None:
        entry = self._entries.get(name)
        return f"{entry.file_size}-{entry.CRC}-{self._modified}" if entry else None

    def read(self, name: str, head: int | None = None) -> bytes:
        if name not in self._entries:
            raise UnreadableError("no such file")
        entry = self._entries[name]
        if head is None:
            check_file_size(entry.file_size)
        try:
            with self._lock, self._zip.open(entry) as file:
                # Asking for no more than the stated size bounds the memory that a false one can take.
                return file.read(head or entry.file_size)
        except (*CORRUPT, NotImplementedError, OSError) as error:
            raise UnreadableError(f"cannot be unpacked ({error})") from None

    def close(self) -> None:
        self._zip.close()

    @cached_property
    def _modified(self) -> int:
        return Path(str(self._zip.filename)).stat().st_mtime_ns


def open_tar(path: Path, cache: Cache) -> Zip:
    """A tar archive can only be read from its start, so it is copied once into a zip in the cache."""
    status = path.stat()
    key = key_of(_REPACK_VERSION, str(path), status.st_size, status.st_mtime_ns)
    return Zip(path, cache.fetch("archives", f"{key}.zip", partial(_repack, path)))


def _repack(path: Path, target: Path) -> None:
    try:
        with tarfile.open(path) as tar, zipfile.ZipFile(target, "w") as copy:
            total = 0
            for count, member in enumerate(tar, 1):
                name = _inside(member.name, path)
                if member.issym() or member.islnk():
                    start = posixpath.dirname(name) if member.issym() else ""
                    _inside(posixpath.join(start, member.linkname), path)
                total += member.size
                check_totals(path, count, total)
                if _wanted(name) and (content := _member_content(tar, member, path)) is not None:
                    total += len(content) - member.size  # A link states a size of 0.
                    copy.writestr(name.encode(errors="replace").decode(), content)
            check_end(tar)
    except (*CORRUPT, OSError) as error:
        if getattr(error, "errno", None):
            raise  # The disk's fault. Decompressors raise OSError without a number.
        raise _corrupt(path, error) from None


def check_end(tar: tarfile.TarFile) -> None:
    """`tarfile` takes a missing or garbled header for the end, which really is a run of zeros."""
    assert tar.fileobj is not None
    tar.fileobj.seek(tar.offset)
    rest = tar.fileobj.read(2**20)
    if not rest or any(rest):
        raise tarfile.ReadError("it breaks off between two files")


def _member_content(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> bytes | None:
    try:
        check_file_size(member.size)
        file = tar.extractfile(member)
    except UnreadableError as error:
        if not is_image(member.name):
            return b""  # A large file of any other kind is of no use to us, and must not cost the images.
        raise InputError(f"{member.name} in {path}: {error}. Remove it from the archive.") from None
    except (KeyError, RecursionError):
        return b""  # A link to nothing is reported with the other damaged files.
    return file.read() if file else None


def _inside(name: str, archive: Path) -> str:
    tidy = tidy_path(name)
    if not tidy.strip("/"):
        return "."  # Dropbox lists the archive's own top folder as "/".
    if re.match(r"/|\.\.(/|$)|[A-Za-z]:/", tidy):
        raise InputError(
            f'{archive} has an entry that leaves its folder: "{name}". Get a clean copy of the archive.'
        )
    return tidy


def _wanted(name: str) -> bool:
    return not any(map(is_junk, name.split("/")))


def check_totals(path: Path, count: int, size: int) -> None:
    check_file_count(count, path)
    if size > EXPANSION_ALLOWANCE and size > MAX_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it and point at the folder."
        )


def _corrupt(path: Path, error: Exception) -> InputError:
    reason = str(error).splitlines()[0].rstrip(":")
    return InputError(f"{path} is not a whole archive ({reason}). Download or copy it again.")

"""Files by key: written atomically, rebuilt when damaged, and dropped oldest first past a size cap."""

import json
import math
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cdfsl_bench.records.errors import InputError

DEFAULT_WORKDIR = Path("cdfsl-runs")
SEAL = ".seal"
PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@dataclass(frozen=True)
class CachedFile:
    kind: str
    path: Path
    size: int
    last_used: float


@dataclass(frozen=True)
class Cache:
    """A folder of `kind/name` files, each with a seal that holds its size and checksum.

    Processes may share it without locks: two that build one entry write the same content.
    Each write trims it to `max_bytes`, but spares what was used since the time `opened`.
    """

    root: Path
    max_bytes: float = math.inf
    opened: float = 0.0

    def find(self, kind: str, name: str) -> Path | None:
        """The entry's path, or None if it is missing or damaged."""
        path = self.root / kind / name
        try:
            # Opening a folder makes an NFS client forget which of its files were missing.
            os.scandir(path.parent).close()
            seal = json.loads(_seal_path(path).read_bytes())
            status = path.stat()
            # Reading gigabytes on every start would be slow, so only a touched file is summed again.
            untouched = status.st_mtime_ns == seal["mtime_ns"]
            if status.st_size != seal["size"] or not (untouched or _checksum(path) == seal["crc32"]):
                return None
            _seal_path(path).touch()
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
        return path

    def put(self, kind: str, name: str, write: Callable[[Path], object]) -> Path:
        """Have `write` fill a scratch path, which has the same suffix as `name`, and keep the file."""
        path = self.root / kind / name
        with atomic(path) as scratch:
            write(scratch)
            status = scratch.stat()
            seal = {"size": status.st_size, "mtime_ns": status.st_mtime_ns, "crc32": _checksum(scratch)}
        with atomic(_seal_path(path)) as scratch:
            scratch.write_text(json.dumps(seal))
        if self.max_bytes < math.inf:
            self.trim(self.max_bytes, self.opened)
        return path

    def put_bytes(self, kind: str, name: str, content: bytes) -> Path:
        return self.put(kind, name, lambda path: path.write_bytes(content))

    def fetch(self, kind: str, name: str, write: Callable[[Path], object]) -> Path:
        return self.find(kind, name) or self.put(kind, name, write)

    def drop(self, kind: str, name: str) -> None:
        path = self.root / kind / name
        _seal_path(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    def entries(self) -> list[CachedFile]:
        """Every file, those left half-written by a killed process included, least recently used first."""
        found = []
        for path in self.root.glob("*/*"):
            if path.suffix == SEAL or path.is_dir():
                continue
            try:
                seal = _seal_path(path)
                used = (seal if seal.exists() else path).stat().st_mtime
                found.append(CachedFile(path.parent.name, path, path.stat().st_size, used))
            except FileNotFoundError:
                continue  # Another process has just renamed or dropped it.
        return sorted(found, key=lambda entry: entry.last_used)

    def trim(self, max_bytes: float, unused_since: float) -> None:
        """Drop the least recently used entries until the rest fit, sparing any used after `unused_since`."""
        entries = self.entries()
        excess = sum(entry.size for entry in entries) - max_bytes
        for entry in entries:
            if excess <= 0 or entry.last_used >= unused_since:
                return
            self.drop(entry.kind, entry.path.name)
            excess -= entry.size


def workdir_path(given: str | Path | None) -> Path:
    """Where a command or a Python caller keeps its work."""
    return Path(given or os.environ.get("CDFSL_WORKDIR") or DEFAULT_WORKDIR).expanduser().resolve()


def _cap_in_gb() -> float:
    text = os.environ.get("CDFSL_CACHE_GB") or "50"
    if not text.strip().replace(".", "", 1).isdecimal():
        raise InputError(f'CDFSL_CACHE_GB must be a number of gigabytes, such as 50 or 0.5, not "{text}".')
    return float(text)


@dataclass(frozen=True)
class Workdir:
    """The folder that a driver and its workers share."""

    root: Path
    cache_gb: float = field(default_factory=_cap_in_gb, compare=False)
    # A second early, since file times are coarser than the clock.
    opened: float = field(default_factory=lambda: time.time() - 1, compare=False)

    @property
    def cache(self) -> Cache:
        """What can be rebuilt in minutes, and so falls under the size cap."""
        return Cache(self.root / "cache", self.cache_gb * 1e9, self.opened)

    @property
    def checkpoints(self) -> Cache:
        """Trained weights, which took hours and are never dropped unasked."""
        return Cache(self.root / "checkpoints")

    def find_trained(self, weights_key: str) -> Path | None:
        return self.checkpoints.find("trained", f"{weights_key}.safetensors")


def _seal_path(path: Path) -> Path:
    return path.with_name(path.name + SEAL)


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            total = zlib.crc32(chunk, total)
    return total

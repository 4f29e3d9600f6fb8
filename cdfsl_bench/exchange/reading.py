"""Reading an exported file, which may be cut short, damaged, newer or huge. Nothing in it is run."""

import math
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from cdfsl_bench.exchange.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_CONTENT_MIB,
    MAX_MANIFEST_MIB,
    ExportedResult,
    Manifest,
    picture_member,
    scores_member,
    seen_member,
)
from cdfsl_bench.records.base import Record
from cdfsl_bench.records.errors import InputError, is_disk_full
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.result import Artifact, Result, Scores
from cdfsl_bench.records.seen import Members, Seen
from cdfsl_bench.store.upgrading import BareEntry, with_records

# zipfile reports a damaged header as any of the last four.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    OSError,
)
# PostgreSQL can store no text with this character.
NULL_CHARACTER = re.compile(rb"(?<!\\)(\\\\)*\\u0000")


@dataclass(frozen=True)
class Parcel:
    """All of a file, checked."""

    manifest: Manifest
    results: list[Result]
    artifacts: list[Artifact]
    seen: Seen
    # By their names under `checkpoints/`, where they were unpacked to.
    weights: dict[str, Path]


def read_export(file: Path, scratch: Path) -> Parcel:
    with file.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _read(file, archive, scratch)
        except DAMAGE as error:
            if isinstance(error, InputError) or is_disk_full(error):
                raise
            raise _damaged(file, str(error).strip('"')) from None


def _read(file: Path, archive: zipfile.ZipFile, scratch: Path) -> Parcel:
    manifest = _read_manifest(file, archive)
    sizes = [each.file_size for each in archive.infolist() if not each.filename.endswith(".safetensors")]
    if sum(sizes) > MAX_CONTENT_MIB << 20:
        raise InputError(
            f"{file} unpacks to over {MAX_CONTENT_MIB:,} MiB without its weights, which is the limit. "
            "Ask for the database instead."
        )
    results = [_result(each, _member(archive, scores_member(key))) for key, each in manifest.results.items()]
    artifacts = [
        Artifact(
            each.kind,
            each.name,
            each.content,
            _member(archive, picture_member(number)) if each.has_picture else None,
        )
        for number, each in enumerate(manifest.artifacts)
    ]
    names = {
        name for name in archive.namelist() if not name.startswith(("scores/", "pictures/", "seen/"))
    } - {MANIFEST}
    if unneeded := names - manifest.weights().keys():
        raise ValueError(f"no row needs {min(unneeded)!r:.80}")
    if sum(archive.getinfo(name).file_size for name in names) > file.stat().st_size:
        raise ValueError("its weights are larger than the file")
    keys = {use.members for use in manifest.uses() if use.members}
    lists = [Members.unpack(_member(archive, seen_member(key))) for key in keys]
    seen = Seen.of(manifest.uses(), {each.key: each for each in lists})
    return Parcel(
        manifest, results, artifacts, seen, {name: _unpack(archive, name, scratch) for name in names}
    )


def _read_manifest(file: Path, archive: zipfile.ZipFile) -> Manifest:
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_MIB << 20:
        raise InputError(
            f"{file} holds over {MAX_MANIFEST_MIB} MiB of records, which is the limit. Ask for the database instead."
        )
    text = _member(archive, MANIFEST)
    values = from_json(text)
    version = values.get("format") if isinstance(values, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it names no format")
    if version > FORMAT_VERSION:
        raise InputError(f"{file} was written by a newer cdfsl-bench. Upgrade to import it.")
    if b"\\u0000" in text and NULL_CHARACTER.search(text):
        raise ValueError("it holds a null character")
    try:
        manifest = Manifest.checked(values)
    except InputError as error:
        raise _damaged(file, str(error).partition("\n")[0]) from None
    return _with_records(manifest) if version == 1 else manifest


def _with_records(manifest: Manifest) -> Manifest:
    """Format 1 does not say what its rows have seen."""
    bare = []
    for each in manifest.entries:
        result = manifest.results[each.result]
        bare.append(
            BareEntry(each.entry, result.method, result.protocol, tuple(result.per_class), 0, manifest.spec)
        )
    upgraded = zip(manifest.entries, with_records(bare), strict=True)
    return manifest.replace(entries=[each.replace(entry=entry) for each, entry in upgraded])


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Never more than the size that the file states, which is what the limits have seen."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)


def _result(exported: ExportedResult, content: bytes) -> Result:
    values, count = np.frombuffer(content, "<f4"), exported.episodes
    if len(values) != count + math.prod(exported.halves or [0]) or count > exported.protocol.episodes:
        raise ValueError("a result has the wrong number of scores")
    if not ((values >= 0) & (values <= 100)).all():
        raise ValueError("a score is no percentage")
    return Result(
        _without_folders(exported.method),
        exported.protocol,
        Scores(values[:count], values[count:].reshape(exported.halves) if exported.halves else None),
        exported.episodes_hash,
        exported.per_class,
        exported.environment,
        exported.no_halves_reason,
        exported.confusion,
        exported.seconds,
    )


def _without_folders(record: Method) -> Method:
    """A plug-in without a folder is never loaded. The key stays the same."""

    def strip(value: object) -> object:
        if isinstance(value, Plugin):
            return value.replace(folder="")
        if isinstance(value, Record):
            return value.model_copy(update={name: strip(each) for name, each in value})
        return value

    return Method.model_validate(strip(record))


def _unpack(archive: zipfile.ZipFile, name: str, scratch: Path) -> Path:
    path = scratch / name.replace("/", "-")
    with archive.open(name) as member, path.open("wb") as target:
        shutil.copyfileobj(member, target)
    with safe_open(path, "numpy"):
        return path


def _damaged(file: Path, cause: str) -> InputError:
    return InputError(
        f"{file} is damaged, cut short or no exported sweep ({cause.rstrip('.'):.300}). Nothing was imported. "
        "Copy it again, or ask for a new `cdfsl-bench export`."
    )

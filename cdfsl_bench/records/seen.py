"""What a method has seen: the images that its training, search, metric or fit met. A stored format."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field

from cdfsl_bench.records.base import Record
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Selection
from cdfsl_bench.records.values import Count, Seed

FORMAT_VERSION = 2
# The tensor of a checkpoint or classifier that holds `Seen.packed()`.
TENSOR = "cdfsl_bench_seen"

# How a use's images stand to a pool that is scored: they are unrelated, they are other images of the same
# target, or they are among the scored ones.
Overlap = Literal["none", "target", "scored"]


def hashed(texts: Iterable[str]) -> np.ndarray:
    """64 bits for each, so that no patient's or file's name travels with a method."""
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


@dataclass(frozen=True, eq=False)
class Members:
    """Some images, as much as is needed to know them again. All but `signatures` are `hashed`."""

    digests: np.ndarray
    # (images, bytes) uint8, by which a copy is known; or no rows.
    signatures: np.ndarray
    group_names: np.ndarray
    classes: np.ndarray

    @cached_property
    def packed(self) -> bytes:
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in self.__dataclass_fields__}
        return safetensors.numpy.save(arrays)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()[:32]

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        arrays = safetensors.numpy.load(content)
        wanted = dict.fromkeys(cls.__dataclass_fields__, (1, "uint64")) | {"signatures": (2, "uint8")}
        if {name: (each.ndim, each.dtype.name) for name, each in arrays.items()} != wanted:
            raise ValueError("its list of images has the wrong shape")
        return cls(**arrays)


class Trace(Record):
    """The way back to images that were stored without a list: where they were, and how they were cut."""

    data: Data
    # The key of a pool that the same cut gave, which proves that it has been repeated exactly.
    pool: str | None = None
    seed: Seed = 0
    images_per_class: Count | None = None
    classes: tuple[str, ...] = ()


class Use(Record):
    """One step's use of one set's images. It has either `members` or a `trace`."""

    by: Literal["training", "search", "metric", "fit"]
    dataset: str
    labelled: bool = True
    images: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    # The key of their `Members`.
    members: Annotated[str, Field(pattern="^[0-9a-f]{32}$")] | None = None
    trace: Trace | None = None
    # The set that they came from: its content, and a hash of its folder.
    fingerprint: str | None = None
    place: str | None = None
    # For a search or a metric: its selection rule, and the fingerprint of the target that it was for.
    rule: Selection | None = None
    target: str | None = None
    # Set in a result's entry, for that result's pool.
    overlap: Overlap = "none"


@dataclass(frozen=True, eq=False)
class Seen:
    """Uses, with the members that they name. `|` joins two."""

    uses: tuple[Use, ...] = ()
    members: Mapping[str, Members] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.uses)

    def __or__(self, other: "Seen") -> "Seen":
        return Seen.of([*self.uses, *other.uses], {**self.members, **other.members})

    @classmethod
    def of(cls, uses: Iterable[Use], members: Mapping[str, Members]) -> Self:
        """Each use once, free of any one pool, and only the members that they need."""
        distinct = tuple(dict.fromkeys(use.model_copy(update={"overlap": "none"}) for use in uses))
        return cls(distinct, {use.members: members[use.members] for use in distinct if use.members})

    def packed(self) -> bytes:
        header = {"format": FORMAT_VERSION, "uses": [use.model_dump(mode="json") for use in self.uses]}
        parts = {key: each.packed for key, each in self.members.items()}
        parts["header"] = json.dumps(header).encode()
        return safetensors.numpy.save({name: np.frombuffer(each, np.uint8) for name, each in parts.items()})

    @classmethod
    def unpack(cls, content: bytes, file: Path) -> Self:
        """`file` is where it came from, for messages."""
        try:
            parts = {name: each.tobytes() for name, each in safetensors.numpy.load(content).items()}
            header = json.loads(parts.pop("header"))
            if header["format"] <= FORMAT_VERSION:
                members = {each.key: each for each in map(Members.unpack, parts.values())}
                return cls.of(map(Use.model_validate, header["uses"]), members)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise InputError(
                f"the record of seen images in {file} is damaged. Copy the file again, or write it again."
            ) from None
        raise InputError(f"{file} was written by a newer cdfsl-bench. Upgrade to read it.")


NOTHING = Seen()


def joined(records: Iterable[Seen]) -> Seen:
    records = list(records)
    members = {key: each for seen in records for key, each in seen.members.items()}
    return Seen.of((use for seen in records for use in seen.uses), members)


def seen_in_weights(file: Path) -> Seen:
    """What a checkpoint or classifier of ours says that it has seen. Other files say nothing."""
    if file.suffix.lower() != ".safetensors":
        return NOTHING
    with safetensors.safe_open(file, "numpy") as opened:
        names = opened.keys()
        return Seen.unpack(opened.get_tensor(TENSOR).tobytes(), file) if TENSOR in names else NOTHING

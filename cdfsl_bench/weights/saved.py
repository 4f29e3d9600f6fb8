"""What torch or safetensors saved, read without running pickled code.

A pickled object that holds the weights, or that cannot be passed over, is refused by name.
"""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.hub import shards_of

# Training scripts save their arguments and NumPy scores beside the weights. These are plain data.
PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "u1", "u4", "?", "U1")),
    *(
        (value.__reduce__()[0], f"numpy.{core}.multiarray.{name}")
        for value, name in ((np.float64(0), "scalar"), (np.zeros(0), "_reconstruct"))
        for core in ("core", "_core")
    ),
    *(
        (PurePath, f"{module}.{name}")
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "WindowsPath")
    ),
]
UNREADABLE = (
    pickle.UnpicklingError,
    safetensors.SafetensorError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
SAVE_THE_WEIGHTS = "Save the weights alone, with torch.save(model.state_dict(), ...) or as safetensors."


class _AsMapping:
    """Stands in for a pickled class. A Counter is the one mapping that torch gives both items and slots."""

    def __new__(cls, *_arguments: Any) -> Any:
        return Counter()


class _Ignored(list[Any]):
    """Stands in for a pickled class that is a list, or has a state of its own kind."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


@dataclass(frozen=True)
class Saved:
    # By their path through the nested mappings, joined with dots.
    tensors: dict[str, Tensor]
    # The training script's, where it saved them as `args`.
    arguments: Mapping[str, Any]
    # The pickled classes and functions that were never imported.
    skipped: list[str]


def read_saved(path: Path) -> Saved:
    if shards := shards_of(path):
        return Saved(
            {name: each for shard in shards for name, each in read_saved(shard).tensors.items()}, {}, []
        )
    if path.suffix.lower() == ".safetensors":
        try:
            return Saved(safetensors.torch.load_file(path), {}, [])
        except UNREADABLE:
            raise InputError(f"{path} is damaged. Copy or download it again.") from None
    content, skipped = _unpickle(path)
    arguments = content.get("args") if isinstance(content, Mapping) else None
    if isinstance(arguments, argparse.Namespace):
        arguments = vars(arguments)
    return Saved(dict(_flatten(content)), arguments if isinstance(arguments, Mapping) else {}, skipped)


def _unpickle(path: Path) -> tuple[Any, list[str]]:
    """torch's restricted unpickler does the reading. Each name that it stops at gets an inert stand-in."""
    skipped: list[str] = []
    # Only the zip format can be searched in advance, which spares a reading for each name.
    with suppress(*UNREADABLE), torch.serialization.safe_globals(PLAIN_DATA):
        skipped = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    stand_ins: list[type] = [_AsMapping, _Ignored]
    while stand_ins:
        allowed = [*PLAIN_DATA, *((stand_ins[0], name) for name in skipped)]
        try:
            with torch.serialization.safe_globals(allowed), path.open("rb") as file:
                return torch.load(file, map_location="cpu", weights_only=True), sorted(skipped)
        except UNREADABLE as error:
            if "TorchScript" in str(error):
                raise InputError(
                    f"{path} is a TorchScript program, which we will not run. {SAVE_THE_WEIGHTS}"
                ) from None
            found = re.search(r"GLOBAL (\S+) (?:was not|whose module)", str(error))
            # torch's message leaves out the module of Python's own names.
            name = found and (found[1] if "." in found[1] else f"builtins.{found[1]}")
            if name and name not in skipped:
                skipped.append(name)
            elif skipped:
                stand_ins.pop(0)
            else:
                raise InputError(
                    f"{path} is damaged, or is not in torch.save's default format. Copy or download it again. "
                    + SAVE_THE_WEIGHTS
                ) from None
    raise InputError(
        f"{path} holds pickled objects whose code we will not run ({', '.join(skipped)}). {SAVE_THE_WEIGHTS}"
    )


def _flatten(value: Any, prefix: str = "", outer: tuple[int, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """A configuration may hold its own parent, so `outer` lists the mappings on the way here."""
    if isinstance(value, Tensor):
        yield prefix[:-1], value
    elif isinstance(value, Mapping) and id(value) not in outer:
        for name, inner in value.items():
            yield from _flatten(inner, f"{prefix}{name}.", (*outer, id(value)))

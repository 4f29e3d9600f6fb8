"""Checkpoints from other codebases, loaded strictly and without running pickled code."""

import argparse
import math
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights import transformers_format
from cdfsl_bench.weights.checkpoint import Architecture, Weights

# Training scripts save their arguments and NumPy scores beside the weights. These are plain data.
PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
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
# Leaving out a tensor with such a name would change the features. Others belong to a head or a loss.
BACKBONE_NAMES = ("blocks.", "patch_embed.", "norm_pre.", "reg_token", "register_tokens", "dist_token")
FIRST_TENSORS = ("patch_embed.proj.weight", transformers_format.FIRST_TENSOR)


def import_checkpoint(path: Path, architecture: Architecture) -> Weights:
    if not architecture.controllable:
        return _import_plain(path, architecture)
    if path.suffix.lower() == ".npz":
        return _import_npz(path, architecture)
    tensors = _find_backbone(_read(path), path)
    if transformers_format.FIRST_TENSOR in tensors:
        tensors = transformers_format.rename_tensors(tensors)
    net = architecture.create(device="meta")
    # timm would resize another model's patches and positions to fit, without a word.
    _check_shape("patch_embed.proj.weight", tensors, net.state_dict(), path)
    if "pos_embed" in tensors:
        if tensors["pos_embed"].ndim != 3:
            _check_shape("pos_embed", tensors, net.state_dict(), path)
        net = architecture.create(_trained_size(net, tensors["pos_embed"].shape[1]), device="meta")
    expected = net.state_dict()
    try:
        tensors = checkpoint_filter_fn(tensors, net, adapt_layer_scale=True)
    except RuntimeError:
        _check_shape("pos_embed", tensors, expected, path)
        raise
    missing = [name for name in expected if name not in tensors]
    extra = [name for name in tensors if name.startswith(BACKBONE_NAMES) and name not in expected]
    _check_names(missing, extra, path)
    for name in expected:
        _check_shape(name, tensors, expected, path)
    return Weights(architecture, {name: tensors[name].detach().float() for name in expected})


def _import_plain(path: Path, architecture: Architecture) -> Weights:
    """A model that is no plain ViT has timm's names, under any nesting and prefix. Its classifier is left out."""
    net, saved = architecture.create(), dict(_flatten(_read(path)))
    expected = net.state_dict()
    needed = [name for name in expected if not name.endswith("num_batches_tracked")]
    prefixes = [name.removesuffix(needed[0]) for name in saved if f".{name}".endswith(f".{needed[0]}")]
    whole = [prefix for prefix in prefixes if all(prefix + name in saved for name in needed)]
    if len(whole) > 1:
        raise InputError(
            f"{path} holds several networks ({', '.join(whole)}). Save the one that you mean alone."
        )
    prefix = min(whole or prefixes or [""], key=len)
    tensors = {name.removeprefix(prefix): each for name, each in saved.items() if name.startswith(prefix)}
    # A deeper model of the same family has every tensor of this one, and more beside them.
    stages = {name.split(".")[0] for name in needed} - {"head"}
    extra = [
        name for name in tensors if name.split(".")[0] in stages and re.search(r"\.\d+\..*weight$", name)
    ]
    _check_names(
        [name for name in needed if name not in tensors],
        [name for name in extra if name not in expected],
        path,
    )
    for name in needed:
        _check_shape(name, tensors, expected, path)
    return Weights(
        architecture,
        {name: tensors.get(name, each).detach().to(each.dtype) for name, each in expected.items()},
    )


def _check_names(missing: list[str], extra: list[str], path: Path) -> None:
    for names, problem in (
        (missing, "lacks {} that the model needs"),
        (extra, "has {} that the model has no place for"),
    ):
        if names:
            listed = f"{len(names)} backbone tensors ({', '.join(names[:3])}{', ...' if names[3:] else ''})"
            raise InputError(f"{path} {problem.format(listed)}. Name the model that it was trained from.")


def _trained_size(net: VisionTransformer, positions: int) -> int:
    """The square root drops the few positions that belong to prefix tokens."""
    return math.isqrt(positions) * net.patch_embed.patch_size[0]


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(PLAIN_DATA), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        ValueError,
        OSError,
    ):
        raise InputError(
            f"{path} is damaged, or holds pickled objects whose code we will not run. "
            "Save the weights alone, with torch.save(model.state_dict(), ...) or as safetensors."
        ) from None


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield prefix[:-1], value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flatten(inner, f"{prefix}{name}.")


def _find_backbone(saved: Any, path: Path) -> dict[str, Tensor]:
    """Whatever the nesting and prefix, the backbone is what lies beside the patch embedding."""
    tensors = dict(_flatten(saved))
    prefixes = [
        name.removesuffix(first) for name in tensors for first in FIRST_TENSORS if name.endswith(first)
    ]
    # DINO saves a student too, and evaluates the teacher.
    prefixes = [prefix for prefix in prefixes if "teacher" in prefix.split(".")] or prefixes
    if not prefixes:
        raise InputError(f"{path} holds no ViT: none of its {len(tensors)} tensors is a patch embedding.")
    if len(prefixes) > 1:
        raise InputError(
            f"{path} holds several ViTs ({', '.join(prefixes)}). Save the one that you mean alone."
        )
    return {
        name.removeprefix(prefixes[0]): each for name, each in tensors.items() if name.startswith(prefixes[0])
    }


def _check_shape(
    name: str, tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path
) -> None:
    if tensors[name].shape != expected[name].shape:
        raise InputError(
            f"{name} in {path} has shape {tuple(tensors[name].shape)}, but the model needs "
            f"{tuple(expected[name].shape)}. Name the model that it was trained from."
        )


def _import_npz(path: Path, architecture: Architecture) -> Weights:
    try:
        with path.open("rb") as file, np.load(file) as saved:
            shapes = {name: array.shape for name, array in saved.items()}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{path} is damaged, or is no archive of arrays. Copy or download it again."
        ) from None
    net = architecture.create(device="meta")
    patches = [shape[0] for name, shape in shapes.items() if name.endswith("embedding/kernel")]
    positions = [shape[-2] for name, shape in shapes.items() if name.endswith("pos_embedding")]
    deeper = any(f"encoderblock_{len(net.blocks)}/" in name for name in shapes)
    try:
        if patches != [net.patch_embed.patch_size[0]] or deeper or not positions:
            raise ValueError("its patch size, depth or position embedding differs")
        net = architecture.create(_trained_size(net, positions[0])).requires_grad_(False)
        for parameter in net.parameters():
            parameter.fill_(torch.nan)
        net.load_pretrained(str(path))
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} does not hold the weights of {architecture.name}: {error}.") from None
    tensors = dict(net.state_dict())
    if unset := [name for name, tensor in tensors.items() if tensor.isnan().any()]:
        raise InputError(f"{path} lacks {unset[0]}. Name the model that it was trained from.")
    return Weights(architecture, tensors)

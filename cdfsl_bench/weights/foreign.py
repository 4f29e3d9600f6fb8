"""Checkpoints from other codebases, loaded strictly."""

import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.names import find_network, find_vit, rename_vit, some, under
from cdfsl_bench.weights.saved import SAVE_THE_WEIGHTS, Saved, read_saved
from cdfsl_bench.weights.settings import with_clues

# Leaving out a tensor with such a name would change the features. Others belong to a head or a loss.
BACKBONE_NAMES = ("blocks.", "patch_embed.", "norm_pre.", "reg_token", "register_tokens", "dist_token")


def import_checkpoint(path: Path, architecture: Architecture, *, guessed_statistics: bool = False) -> Weights:
    """With `guessed_statistics`, those of the file's codebase replace the architecture's."""
    if architecture.controllable and path.suffix.lower() == ".npz":
        return _import_npz(path, architecture)
    saved = read_saved(path)
    try:
        if not architecture.controllable:
            return _import_plain(saved, architecture, path, guessed_statistics)
        prefix, codebase = find_vit(saved.tensors, path)
        architecture = with_clues(
            architecture, saved, prefix, codebase, guessed_statistics=guessed_statistics
        )
        tensors = rename_vit(under(prefix, saved.tensors), codebase, architecture.outline)
        return Weights(architecture, checked_vit(tensors, architecture, path))
    except InputError as error:
        if not saved.skipped:
            raise
        raise InputError(
            f"{error}\nIf the weights are inside one of its pickled objects ({some(saved.skipped)}), they are out of "
            f"reach, since we will not run their code. {SAVE_THE_WEIGHTS}"
        ) from None


def checked_vit(tensors: dict[str, Tensor], architecture: Architecture, path: Path) -> dict[str, Tensor]:
    """Exactly the model's tensors, in fp32."""
    net = architecture.outline
    _check_names([name for name in ["patch_embed.proj.weight"] if name not in tensors], [], path)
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
    return {name: tensors[name].detach().float() for name in expected}


def _import_plain(saved: Saved, architecture: Architecture, path: Path, guessed_statistics: bool) -> Weights:
    """A model that is no plain ViT. Its classifier is left out."""
    net = architecture.create()
    expected = net.state_dict()
    needed = [name for name in expected if not name.endswith("num_batches_tracked")]
    prefix, tensors = find_network(saved.tensors, net, needed, path)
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
        with_clues(architecture, saved, prefix, "timm", guessed_statistics=guessed_statistics),
        {name: tensors.get(name, each).detach().to(each.dtype) for name, each in expected.items()},
    )


def _check_names(missing: list[str], extra: list[str], path: Path) -> None:
    for names, problem in (
        (missing, "lacks {} that the model needs"),
        (extra, "has {} that the model has no place for"),
    ):
        if names:
            listed = f"{len(names)} backbone tensors ({some(names)})"
            raise InputError(f"{path} {problem.format(listed)}. Name the model that it was trained from.")


def _trained_size(net: VisionTransformer, positions: int) -> int:
    """The square root drops the few positions that belong to prefix tokens."""
    return math.isqrt(positions) * net.patch_embed.patch_size[0]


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
    net = architecture.outline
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

"""Checkpoints from other codebases, loaded strictly."""

import math
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.text import some
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.inputs import for_colour, takes_grey, with_square_grid
from cdfsl_bench.weights.names import (
    choose_network,
    find_networks,
    find_vits,
    rename_vit,
    under,
    without_numbering,
)
from cdfsl_bench.weights.saved import SAVE_THE_WEIGHTS, Saved, read_saved
from cdfsl_bench.weights.settings import with_clues
from cdfsl_bench.weights.unused import check_beside, refuse_tensors, unused_among

_FIRST_LAYER = "patch_embed.proj.weight"
_GREY = "images turned grey"


@dataclass(frozen=True)
class _Import:
    """`guessed_statistics`: those of the file's codebase replace the architecture's. `network` picks one of several."""

    path: Path
    architecture: Architecture
    guessed_statistics: bool
    network: str | None
    # timm's own files hold what timm left out of its models on purpose.
    trusted: bool

    def choose(self, saved: Saved, prefixes: Collection[str]) -> tuple[str, dict[str, Tensor], list[str]]:
        """The network's prefix, the tensors under it that are its own, and a remark if there was a choice."""
        prefix = choose_network(prefixes, self.network, self.path)
        if not self.trusted:
            check_beside(saved.tensors, prefixes, self.path)
        inner = tuple(each for each in prefixes if each != prefix and each.startswith(prefix))
        own = under(
            prefix, {name: each for name, each in saved.tensors.items() if not name.startswith(inner)}
        )
        return prefix, own, [f"network {prefix.rstrip('.')}"] if len(prefixes) > 1 and prefix else []


def import_checkpoint(
    path: Path,
    architecture: Architecture,
    *,
    guessed_statistics: bool = False,
    network: str | None = None,
    trusted: bool = False,
    saved: Saved | None = None,
) -> Weights:
    """`saved` is the file's content, where that is read already."""
    if architecture.controllable and path.suffix.lower() == ".npz":
        return _import_npz(path, architecture)
    saved, how = saved or read_saved(path), _Import(path, architecture, guessed_statistics, network, trusted)
    try:
        return _import_vit(saved, how) if architecture.controllable else _import_plain(saved, how)
    except InputError as error:
        if not saved.skipped:
            raise
        raise InputError(
            f"{error}\nIf the weights are inside one of its pickled objects ({some(saved.skipped)}), they are out of "
            f"reach, since we will not run their code. {SAVE_THE_WEIGHTS}"
        ) from None


def _import_vit(saved: Saved, how: _Import) -> Weights:
    codebases = find_vits(saved.tensors, how.path)
    prefix, tensors, remarks = how.choose(saved, codebases)
    architecture = with_clues(
        how.architecture, saved, prefix, codebases[prefix], guessed_statistics=how.guessed_statistics
    )
    tensors = rename_vit(tensors, codebases[prefix], architecture.outline)
    if takes_grey(tensors.get(_FIRST_LAYER)):
        tensors[_FIRST_LAYER], architecture = for_colour(tensors[_FIRST_LAYER], architecture)
        remarks.append(_GREY)
    if _FIRST_LAYER in tensors:
        _check_shape(_FIRST_LAYER, tensors, architecture.outline.state_dict(), how.path)
    positions = tensors.get("pos_embed")
    # DINOv2 with registers counts its CLS token among the positions, and timm does not.
    if positions is not None and positions.ndim == 3 and "register_tokens" not in tensors:
        tensors["pos_embed"] = with_square_grid(positions, architecture.outline, saved.arguments, how.path)
    tensors = checked_vit(tensors, architecture, how.path, None if how.trusted else prefix)
    return Weights(architecture, tensors, remarks=tuple(remarks))


def checked_vit(
    tensors: dict[str, Tensor], architecture: Architecture, path: Path, prefix: str | None = ""
) -> dict[str, Tensor]:
    """Exactly the model's tensors, in fp32. They lay under `prefix`; with None, others among them are left out."""
    net = architecture.outline
    _refuse_missing([name for name in [_FIRST_LAYER] if name not in tensors], path)
    # timm would resize another model's patches and positions to fit, without a word.
    _check_shape(_FIRST_LAYER, tensors, net.state_dict(), path)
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
    _refuse_missing([name for name in expected if name not in tensors], path)
    if prefix is not None:
        refuse_tensors(unused_among(tensors, expected, prefix), path)
    for name in expected:
        _check_shape(name, tensors, expected, path)
    return {name: tensors[name].detach().float() for name in expected}


def _import_plain(saved: Saved, how: _Import) -> Weights:
    """A model that is no plain ViT. Its classifier is left out."""
    net, path = how.architecture.create(), how.path
    expected = net.state_dict()
    needed = [name for name in expected if not name.endswith("num_batches_tracked")]
    networks = find_networks(saved.tensors, net, needed)
    if _missing(needed, networks):
        saved = replace(saved, tensors=without_numbering(saved.tensors, net))
        networks = find_networks(saved.tensors, net, needed)
    _refuse_missing(_missing(needed, networks), path)
    prefix, own, remarks = how.choose(saved, networks)
    tensors = own if own.keys() >= set(needed) else networks[prefix]
    if not how.trusted:
        refuse_tensors(unused_among(tensors, expected, prefix), path)
    architecture = with_clues(
        how.architecture, saved, prefix, "timm", guessed_statistics=how.guessed_statistics
    )
    first = next((name for name in needed if expected[name].ndim == 4 and expected[name].shape[1] == 3), "")
    if takes_grey(tensors.get(first)):
        tensors[first], architecture = for_colour(tensors[first], architecture)
        remarks.append(_GREY)
    for name in needed:
        _check_shape(name, tensors, expected, path)
    tensors = {name: tensors.get(name, each).detach().to(each.dtype) for name, each in expected.items()}
    return Weights(architecture, tensors, remarks=tuple(remarks))


def _missing(needed: list[str], networks: Mapping[str, Mapping[str, Tensor]]) -> list[str]:
    tensors = next(iter(networks.values()))
    return [name for name in needed if name not in tensors]


def _refuse_missing(names: list[str], path: Path) -> None:
    if names:
        raise InputError(
            f"{path} lacks {len(names)} backbone tensors ({some(names)}) that the model needs. "
            "Name the model that it was trained from."
        )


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

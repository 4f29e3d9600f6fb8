"""Weights that were trained on other inputs than ours: a position grid that is not square, or grey images."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Architecture

# As Pillow turns RGB to grey.
LUMA = (0.299, 0.587, 0.114)
_SIZE_ARGUMENTS = ("input_size", "img_size", "image_size")
# By how much more alike the positions above each other must be in another grid than in the square one.
_CLEARLY_SMOOTHER = 0.1


def with_square_grid(positions: Tensor, net: Any, arguments: Mapping[str, Any], path: Path) -> Tensor:
    """positions: (1, tokens, dim). Another grid is resampled to the model's own."""
    prefix = 0 if net.no_embed_class else net.num_prefix_tokens
    patches, patch = positions[0, prefix:].float(), net.patch_embed.patch_size[0]
    keywords = arguments.get("model_kwargs")
    for settings in (keywords if isinstance(keywords, dict) else {}, arguments):
        for size in map(settings.get, _SIZE_ARGUMENTS):
            if (
                isinstance(size, list | tuple)
                and len(size) > 1
                and all(isinstance(each, int) for each in size)
            ):
                grid = [size[-2] // patch, size[-1] // patch]
                if math.prod(grid) == len(patches) and grid[0] != grid[1]:
                    return resample_abs_pos_embed(
                        positions.float(), list(net.patch_embed.grid_size), grid, prefix
                    )
    if grid_found := _other_grid(patches):
        rows, columns = grid_found
        raise InputError(
            f"the position embedding in {path} seems to be a grid of {rows} × {columns} patches, and the file does not "
            f'say so. If it is, save the input size beside the weights, as "args": {{"input_size": [{rows * patch}, '
            f"{columns * patch}]}}. If not, name the model that it was trained from."
        )
    return positions


def _other_grid(patches: Tensor) -> tuple[int, int] | None:
    """A trained position resembles the one above it, which is a row's length earlier."""
    count, unit = len(patches), normalize(patches - patches.mean(dim=0), dim=1)

    def likeness(step: int) -> float:
        return (unit[step:] * unit[:-step]).sum(dim=1).mean().item()

    # Positions that only drift grow less alike with every step. A row's length is a peak.
    widths = [width for width in range(3, count // 3 + 1) if count % width == 0]
    peaks = [width for width in widths if likeness(width) > likeness(width - 1)]
    if not peaks:
        return None
    best, side = max(peaks, key=likeness), math.isqrt(count)
    if side * side == count:
        margin = max(_CLEARLY_SMOOTHER, 6 / math.sqrt(patches.numel()))  # A small embedding is noisy.
        return (count // best, best) if likeness(best) > max(likeness(side), 0) + margin else None
    # One or two positions more than a square belong to another model's prefix tokens.
    return None if count - side * side < 3 or (side + 1) ** 2 - count < 3 else (count // best, best)


def takes_grey(first_layer: Tensor | None) -> bool:
    return first_layer is not None and first_layer.ndim == 4 and first_layer.shape[1] == 1


def for_colour(first_layer: Tensor, architecture: Architecture) -> tuple[Tensor, Architecture]:
    """A layer that gives on RGB what this one gives on its grey. That needs one mean and deviation for all three."""
    mean, std = (
        each if len(set(each)) == 1 else (sum(each) / 3,) * 3
        for each in (architecture.mean, architecture.std)
    )
    return first_layer.float() * torch.tensor(LUMA)[:, None, None], architecture.replace(mean=mean, std=std)

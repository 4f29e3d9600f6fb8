"""A batch's way through the blocks, with what each block did to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.rollout import fuse_heads, rollout
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.method import Adjustment, Readout


@dataclass(frozen=True, eq=False)
class Traced:
    """A block's input and maps, and (batch, tokens) fp32: the mean over channels of what the MLP adds to each token."""

    tokens: Tensor
    maps: Tensor
    activation: Tensor


@torch.no_grad()
def trace(vit: Vit, pixels: np.ndarray, adjustment: Adjustment) -> Iterator[Traced]:
    """First block first. pixels: (batch, size, size, 3) uint8"""
    steps = vit.steps(vit.embed(torch.tensor(pixels)), adjustment, range(vit.depth), want_maps=True)
    added: list[Tensor] = []
    for block in vit.net.blocks:
        with block.ls2.register_forward_hook(lambda _module, _inputs, output: added.append(output)):
            _, tokens, _, maps = next(steps)
        assert maps is not None
        yield Traced(tokens, maps, added.pop().mean(dim=-1, dtype=torch.float32))


def batches(extractor: Extractor, count: int) -> Iterator[slice]:
    return (slice(first, first + extractor.batch_size) for first in range(0, count, extractor.batch_size))


def rollout_maps(
    extractor: Extractor, pixels: np.ndarray, adjustment: Adjustment, readout: Readout
) -> np.ndarray:
    """Each patch's share of the rollout: (images, rows, columns), summing to 1 in each image."""
    vit, shares = extractor.vit, []
    for batch in batches(extractor, len(pixels)):
        fused = [fuse_heads(step.maps, readout.fusion) for step in trace(vit, pixels[batch], adjustment)]
        shares.append(on_grid(rollout(fused, readout.discard_ratio, vit.prefix_tokens), vit))
    return np.concatenate(shares)


def on_grid(values: Tensor, vit: Vit) -> np.ndarray:
    """(..., tokens) or (..., patches) to (..., rows, columns), without the CLS and other prefix tokens."""
    embedding = vit.net.patch_embed
    return values[..., -embedding.num_patches :].unflatten(-1, embedding.grid_size).float().cpu().numpy()

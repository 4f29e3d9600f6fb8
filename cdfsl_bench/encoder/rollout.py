"""Attention rollout (Abnar and Zuidema, 2020): how much of each patch reaches the CLS token.

Only entries strictly below an image's quantile are dropped, so ties stay and a block at tau = 0 keeps its
map.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.records.values import Fusion


def fuse_heads(maps: Tensor, fusion: Fusion) -> Tensor:
    """(batch, heads, tokens, tokens) to (batch, tokens, tokens) in at least fp32."""
    dtype = torch.promote_types(maps.dtype, torch.float32)
    if fusion == "mean":
        # Head by head: `mean` sums some columns in another order, which breaks the ties of tau = 0.
        total = maps[:, 0].to(dtype, copy=True)
        for head in maps.unbind(dim=1)[1:]:
            total += head
        return total.div_(maps.shape[1])
    return (maps.amin(dim=1) if fusion == "min" else maps.amax(dim=1)).to(dtype)


def rollout(fused: Sequence[Tensor], discard_ratio: float, prefix_tokens: int) -> Tensor:
    """Each patch's share of the CLS row, from every block's fused map, first block first.

    returns: (batch, patches), summing to 1; uniform where nothing reaches the CLS token
    """
    row = torch.zeros_like(fused[0][:, :1])
    row[..., 0] = 1
    # Only the CLS row of the product is wanted, so it is built from the last block down.
    for attention in reversed(fused):
        kept = _discard(attention, discard_ratio)
        row = row / (kept.sum(dim=-1)[:, None] + 1)
        row = torch.baddbmm(row, row, kept)
    patches = row[:, 0, prefix_tokens:]
    total = patches.sum(dim=-1, keepdim=True)
    return torch.where(total > 0, patches / total, 1 / patches.shape[-1])


def _discard(attention: Tensor, ratio: float) -> Tensor:
    """Zero the entries strictly below each image's quantile, sparing the CLS column."""
    if ratio == 0:
        return attention
    entries = attention.flatten(1)
    rank = math.ceil(ratio * (entries.shape[1] - 1))
    if entries.is_cpu:  # NumPy's selection is many times faster than kthvalue here.
        threshold = torch.from_numpy(np.partition(entries.numpy(), rank, axis=1)[:, rank])
    else:
        threshold = entries.kthvalue(rank + 1, dim=1).values
    kept = attention * (attention >= threshold[:, None, None])
    kept[..., 0] = attention[..., 0]
    return kept

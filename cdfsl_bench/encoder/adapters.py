"""A few trained numbers for each of several episodes, on one frozen ViT that they all share.

A batch holds equally many images of each episode, one episode after the other.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from cdfsl_bench.encoder.vit import Vit


class Adapter(nn.Module):
    """Its own parameters are in fp32, with the episodes along their first axis."""

    def restart(self, generators: Sequence[torch.Generator]) -> list[nn.Parameter]:
        """New parameters for an episode for each generator, under which the network is unchanged."""
        raise NotImplementedError


class LowRank(Adapter):
    """LoRA (Hu et al., 2022) as in CLIP-LoRA: Q, K and V each get their own update, scaled by alpha / √rank."""

    def __init__(self, qkv: nn.Module, rank: int, alpha: float) -> None:
        super().__init__()
        self.qkv, self.rank, self.alpha = qkv, rank, alpha

    def restart(self, generators: Sequence[torch.Generator]) -> list[nn.Parameter]:
        weight = self.qkv.get_parameter("weight")
        outputs, dim = weight.shape
        uniform = torch.stack([torch.rand(dim, 3 * self.rank, generator=each) for each in generators])
        self.down = nn.Parameter(((2 * uniform - 1) / math.sqrt(dim)).to(weight.device))
        self.up = nn.Parameter(self.down.new_zeros(len(generators), 3, self.rank, outputs // 3))
        return [self.down, self.up]

    def forward(self, normed: Tensor) -> Tensor:
        episodes = len(self.down)
        # One block-diagonal matrix, so that a single product adds all three updates.
        blocks = torch.eye(3, device=normed.device)[:, None, :, None] * self.alpha / math.sqrt(self.rank)
        up = (self.up[:, :, :, None] * blocks).flatten(3).flatten(1, 2).to(normed.dtype)
        rows = normed.reshape(episodes, -1, normed.shape[-1])
        updated = torch.baddbmm(self.qkv(rows), rows @ self.down.to(normed.dtype), up)
        return updated.view(*normed.shape[:-1], -1)


class TunedNorm(Adapter):
    """LayerNorm tuning (Basu et al., 2024): a norm's scale and shift."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm, self.bare = norm, deepcopy(norm)
        for name, parameter in self.bare.named_parameters():
            parameter.fill_(1 if name == "weight" else 0)

    def restart(self, generators: Sequence[torch.Generator]) -> list[nn.Parameter]:
        starts = {
            name: each.float().repeat(len(generators), 1, 1) for name, each in self.norm.named_parameters()
        }
        self.scale = nn.Parameter(starts["weight"])
        # An RMS norm has no shift, and gets none.
        self.shift = nn.Parameter(starts.get("bias", torch.zeros_like(self.scale)), "bias" in starts)
        return [self.scale, self.shift]

    def forward(self, tokens: Tensor) -> Tensor:
        rows = self.bare(tokens).reshape(len(self.scale), -1, tokens.shape[-1])
        return torch.addcmul(self.shift, rows, self.scale).to(tokens.dtype).view(tokens.shape)


def add_low_rank(vit: Vit, rank: int, alpha: float = 1.0) -> list[Adapter]:
    for block in vit.net.blocks:
        block.attn.qkv = LowRank(block.attn.qkv, rank, alpha)
    return [block.attn.qkv for block in vit.net.blocks]


def add_tuned_norms(vit: Vit) -> list[Adapter]:
    adapters: list[Adapter] = []
    for name, module in list(vit.net.named_modules()):
        if "norm" in name.rpartition(".")[2] and getattr(module, "weight", None) is not None:
            adapters.append(TunedNorm(module))
            vit.net.set_submodule(name, adapters[-1])
    return adapters

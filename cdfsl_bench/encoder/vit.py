"""A ViT whose attention we control: pixels to tokens, and tokens to a feature."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cdfsl_bench.encoder.base import Encoder
from cdfsl_bench.encoder.blocks import run_block
from cdfsl_bench.encoder.rollout import rollout
from cdfsl_bench.records.method import Adjustment, Readout

UNADJUSTED = Adjustment()


class Step(NamedTuple):
    """One block's work. tokens, output: (batch, tokens, dim); maps: (batch, heads, tokens, tokens)"""

    block: int
    tokens: Tensor
    output: Tensor
    maps: Tensor | None


class Vit(Encoder):
    @property
    def depth(self) -> int:
        return len(self.net.blocks)

    @property
    def dim(self) -> int:
        return self.net.embed_dim

    @property
    def prefix_tokens(self) -> int:
        """The CLS token, and any register or distillation tokens after it."""
        return self.net.num_prefix_tokens

    @property
    def token_count(self) -> int:
        return self.prefix_tokens + self.net.patch_embed.num_patches

    def embed(self, pixels: Tensor) -> Tensor:
        """The first block's input."""
        return self.net.norm_pre(self.net._pos_embed(self.net.patch_embed(self.normalise(pixels))))

    def steps(
        self,
        tokens: Tensor,
        adjustment: Adjustment,
        start: int = 0,
        *,
        head_taus: Tensor | None = None,
        want_maps: bool = False,
    ) -> Iterator[Step]:
        """The one way through the blocks, from the input of `start`. Without maps, the last gives CLS alone.

        `head_taus`, (blocks, heads), replaces the adjustment's temperatures.
        """
        for index in range(start, self.depth):
            tau, mask = adjustment.at(index)
            output, maps = run_block(
                self.net.blocks[index],
                tokens,
                tau if head_taus is None else head_taus[index],
                mask,
                cls_only=index == self.depth - 1 and not want_maps,
                want_maps=want_maps,
            )
            yield Step(index, tokens, output, maps)
            tokens = output

    def read_out(self, tokens: Tensor, readout: Readout, fused: Sequence[Tensor] = ()) -> Tensor:
        """The last block's output to (batch, dim) features in at least fp32. Rollout needs `fused` maps."""
        normed = self.net.fc_norm(self.net.norm(tokens if readout.weight else tokens[:, :1]))
        normed = normed.to(torch.promote_types(normed.dtype, torch.float32))
        if not readout.weight:
            return normed[:, 0]
        shares = rollout(fused, readout.discard_ratio, self.prefix_tokens)
        pooled = (shares[:, None] @ normed[:, self.prefix_tokens :])[:, 0]
        return normed[:, 0].lerp(pooled, readout.weight)

    def forward(
        self, pixels: Tensor, adjustment: Adjustment = UNADJUSTED, head_taus: Tensor | None = None
    ) -> Tensor:
        """CLS features, differentiably."""
        *_, last = self.steps(self.embed(pixels), adjustment, head_taus=head_taus)
        return self.read_out(last.output, Readout())

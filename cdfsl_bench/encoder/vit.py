"""A ViT whose attention we control: pixels to tokens, and tokens to a feature."""

from collections.abc import Sequence

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from cdfsl_bench.encoder.blocks import run_block
from cdfsl_bench.encoder.rollout import rollout
from cdfsl_bench.records.method import Adjustment, Readout

UNADJUSTED = Adjustment()


class Vit(nn.Module):
    def __init__(self, net: VisionTransformer, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net = net
        # Plain attributes, so that casting the module to bf16 leaves them exact.
        self.mean = torch.tensor(mean).view(3, 1, 1) * 255
        self.std = torch.tensor(std).view(3, 1, 1) * 255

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

    @property
    def device(self) -> torch.device:
        return self.net.cls_token.device

    @property
    def dtype(self) -> torch.dtype:
        return self.net.cls_token.dtype

    def embed(self, pixels: Tensor) -> Tensor:
        """(batch, height, width, 3) of any dtype, from 0 to 255, to the first block's input."""
        self.mean, self.std = self.mean.to(self.device), self.std.to(self.device)
        images = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        images = ((images - self.mean) / self.std).to(self.dtype)
        return self.net.norm_pre(self.net._pos_embed(self.net.patch_embed(images)))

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
        """CLS features, differentiably. `head_taus`, (blocks, heads), replaces the adjustment's temperatures."""
        tokens = self.embed(pixels)
        for index, block in enumerate(self.net.blocks):
            tau, mask = adjustment.at(index)
            tokens, _ = run_block(
                block,
                tokens,
                tau if head_taus is None else head_taus[index],
                mask,
                cls_only=index == self.depth - 1,
            )
        return self.read_out(tokens, Readout())

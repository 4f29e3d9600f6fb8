"""A plain ViT with a CLS token: the encoder whose attention we control."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from timm.layers import Attention, PatchEmbed
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from cdfsl_bench.encoder.base import Encoder, Pooled, Request, widened
from cdfsl_bench.encoder.blocks import run_block
from cdfsl_bench.encoder.int8 import quantise_linear_layers
from cdfsl_bench.encoder.rollout import fuse_heads, rollout
from cdfsl_bench.encoder.speedups import fold_layer_scale, pack_linear_layers
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.records.reading import Pooling


class Step(NamedTuple):
    """One block's work. tokens, output: (batch, tokens, dim); maps: (batch, heads, tokens, tokens)"""

    block: int
    tokens: Tensor
    output: Tensor
    maps: Tensor | None


def is_controllable(net: nn.Module) -> bool:
    """Others have no CLS token, or put more into their logits than a temperature would scale."""
    return (
        type(net) in (VisionTransformer, VisionTransformerDistilled)
        and type(net.patch_embed) is PatchEmbed
        and net.cls_token is not None
        and all(
            type(each) is Block and type(each.attn) is Attention
            for each in net.get_submodule("blocks").children()
        )
    )


class Vit(Encoder):
    def __init__(
        self, net: VisionTransformer, mean: Sequence[float], std: Sequence[float], pooling: Pooling = "cls"
    ) -> None:
        super().__init__(net, mean, std)
        self.depth, self.dim, self.heads = len(net.blocks), net.embed_dim, net.blocks[0].attn.num_heads
        self.last = Part("cls" if pooling == "cls" else "own", self.depth - 1)
        # The CLS token, and any register or distillation tokens after it.
        self.prefix_tokens = net.num_prefix_tokens
        self.token_count = self.prefix_tokens + net.patch_embed.num_patches
        self.grid = net.patch_embed.grid_size

    def freeze(self, device: torch.device, dtype: torch.dtype) -> None:
        fold_layer_scale(self.net.blocks)
        self.to(device).requires_grad_(False)
        if dtype == torch.int8:
            quantise_linear_layers(self.net.blocks)
        else:
            pack_linear_layers(self.net.to(dtype).blocks)

    def top_parameters(self, blocks: int) -> list[nn.Parameter]:
        return list(nn.ModuleList([*self.net.blocks[-blocks:], self.net.norm, self.net.fc_norm]).parameters())

    def head_taus(self, adjustment: Adjustment) -> Tensor:
        """The adjustment's temperatures, (blocks, heads)."""
        rows = [torch.tensor(adjustment.at(block)[0]).expand(self.heads) for block in range(self.depth)]
        return torch.stack(rows).to(self.device)

    def embed(self, pixels: Tensor) -> Tensor:
        """The first block's input."""
        return self.net.norm_pre(self.net._pos_embed(self.net.patch_embed(self.begin(pixels))))

    def steps(
        self,
        tokens: Tensor,
        adjustment: Adjustment,
        blocks: range,
        *,
        head_taus: Tensor | None = None,
        want_maps: bool = False,
        ends_in_cls: bool = False,
    ) -> Iterator[Step]:
        """The one way through the blocks. With `ends_in_cls`, the last of them gives the CLS token alone."""
        adjustment.check_fit(self.depth, self.heads)
        for index in blocks:
            if self.hook:
                tokens = self.hook(tokens, index)
            tau, mask = adjustment.at(index)
            scale = _on_device(tau, self.device) if isinstance(tau, tuple) else tau
            output, maps = run_block(
                self.net.blocks[index],
                tokens,
                scale if head_taus is None else head_taus[index],
                mask,
                cls_only=ends_in_cls and index == blocks[-1],
                want_maps=want_maps,
                change_logits=self.logits_hook(index),
            )
            yield Step(index, tokens, output, maps)
            tokens = output

    def logits_hook(self, block: int) -> Callable[[Tensor], Tensor] | None:
        return partial(self.hook.logits, block=block) if self.hook and self.hook.changes_logits else None

    def pool(self, pixels: Tensor, request: Request, head_taus: Tensor | None = None) -> Pooled:
        return self.pool_from(0, self.embed(pixels), request, head_taus=head_taus)

    def pool_from(
        self,
        start: int,
        tokens: Tensor,
        request: Request,
        lower_maps: Sequence[Tensor] = (),
        watch: Callable[[Step, list[Tensor]], object] = lambda step, fused: None,
        head_taus: Tensor | None = None,
    ) -> Pooled:
        """From the input of block `start`. A rollout needs the fused maps below it, and `watch` sees each step."""
        wanted, fused, pooled = request.parts, list(lower_maps), Pooled()
        want_maps = any(part.kind == "rollout" for part in wanted)
        for step in self.steps(
            tokens,
            request.adjustment,
            range(start, request.top + 1),
            head_taus=head_taus,
            want_maps=want_maps,
            ends_in_cls=not want_maps
            and all(part.kind == "cls" for part in wanted if part.block == request.top),
        ):
            if step.maps is not None:
                fused.append(fuse_heads(step.maps, request.readout.fusion))
            watch(step, fused)
            kinds = {part.kind for part in wanted if part.block == step.block}
            if "own" in kinds:
                kinds.remove("own")
                pooled[Part("own", step.block)] = self._average(step.output)
            if kinds:
                normed = self.final_norm(step.output[:, :1] if kinds == {"cls"} else step.output)
                pooled |= {Part(kind, step.block): self._pool(kind, normed, fused, request) for kind in kinds}
        return pooled

    def final_norm(self, tokens: Tensor) -> Tensor:
        return widened(self.net.fc_norm(self.net.norm(tokens)))

    def _average(self, tokens: Tensor) -> Tensor:
        """As timm pools: a model has its final norm either before the patches' mean or after it."""
        mean = widened(self.net.norm(tokens[:, self.prefix_tokens :])).mean(dim=1)
        return widened(self.net.fc_norm(mean.to(tokens.dtype)))

    def _pool(self, kind: str, normed: Tensor, fused: Sequence[Tensor], request: Request) -> Tensor:
        if kind == "cls":
            return normed[:, 0]
        patches = normed[:, self.prefix_tokens :]
        if kind == "mean":
            return patches.mean(dim=1)
        if len({maps.shape for maps in fused}) > 1:
            raise WorkError(
                "rollout needs as many tokens in every block, and the hook changes that. Leave readout_weight at 0."
            )
        return (rollout(fused, request.readout.discard_ratio, self.prefix_tokens)[:, None] @ patches)[:, 0]


@lru_cache(maxsize=256)
def _on_device(taus: tuple[float, ...], device: torch.device) -> Tensor:
    """Once, since a copy to a GPU waits for all work before it."""
    return torch.tensor(taus, device=device)

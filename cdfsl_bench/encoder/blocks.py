"""One transformer block with a temperature and a CLS mask, computed on a timm block's own weights.

timm's fused path ignores `attn.scale` and shows no attention maps, so the attention is done here.
Shapes: tokens (batch, tokens, dim); heads (batch, heads, tokens, head_dim); maps (batch, heads, tokens, tokens).
"""

from collections.abc import Callable

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from cdfsl_bench.records.values import MaskMode

QUERY, KEY, VALUE = range(3)


def run_block(
    block: Block,
    tokens: Tensor,
    tau: float | Tensor = 1.0,
    mask: MaskMode | None = None,
    *,
    cls_only: bool = False,
    want_maps: bool = False,
    change_logits: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The block's output, and its attention maps if wanted. A tensor `tau` has one value for each head.

    With `cls_only`, the output is the CLS token alone, and there are no maps.
    """
    attention = block.attn
    normed = block.norm1(tokens)
    maps = None
    # The two shortcuts form no logits, and read the projections' weights, which an adapter does not have.
    shortcuts = change_logits is None and hasattr(attention.qkv, "weight")
    if shortcuts and not isinstance(tau, Tensor) and tau == 0:
        mixed = _average_values(attention, normed, mask)
        if want_maps:
            batch, count, _ = tokens.shape
            row = attention_weights(normed.new_zeros(count, dtype=torch.float32), mask)
            maps = row.expand(batch, attention.num_heads, count, count)
    else:
        scale = attention.scale * (tau[:, None, None] if isinstance(tau, Tensor) else tau)
        if shortcuts and cls_only and isinstance(attention.k_norm, nn.Identity):
            mixed = _attend_from_cls(attention, normed, scale, mask)
        else:
            mixed, maps = _attend(attention, normed, scale, mask, want_maps, change_logits)
    if cls_only:
        return finish_block(block, tokens[:, :1], normed[:, :1], mixed[:, :1]), None
    return finish_block(block, tokens, normed, mixed), maps


def split_heads(attention: Attention, normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, keys and values by head, after any QK norm."""
    query, key, value = (
        attention.qkv(normed).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    )
    return attention.q_norm(query), attention.k_norm(key), value


def attention_weights(logits: Tensor, mask: MaskMode | None) -> Tensor:
    """Softmax over keys, with the CLS key removed before it or cleared after it. May overwrite `logits`."""
    if mask == "renormalize":
        logits[..., 0] = -torch.inf
    weights = logits.softmax(dim=-1)
    if mask == "zero":
        weights = functional.pad(weights[..., 1:], (1, 0))
    return weights


def finish_block(block: Block, tokens: Tensor, normed: Tensor, mixed: Tensor) -> Tensor:
    """From the heads' joined output, `mixed`, to the block's. One row of `mixed` may stand for all tokens."""
    attention = block.attn
    mixed = attention.norm(mixed)
    if getattr(attention, "gate", None) is not None:
        mixed = mixed * attention.gate(normed).sigmoid()
    tokens = tokens + block.ls1(attention.proj(mixed))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


def _attend(
    attention: Attention,
    normed: Tensor,
    scale: float | Tensor,
    mask: MaskMode | None,
    want_maps: bool,
    change_logits: Callable[[Tensor], Tensor] | None,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = split_heads(attention, normed)
    query = (query * scale).to(value.dtype)
    # In bf16 on a CPU, two matrix products are faster than the fused kernel.
    if want_maps or change_logits or (value.is_cpu and value.dtype == torch.bfloat16):
        logits = query @ key.contiguous().mT
        maps = attention_weights(change_logits(logits) if change_logits else logits, mask)
        return (maps @ value).transpose(1, 2).flatten(2), maps if want_maps else None
    if mask == "renormalize":
        key, value = key[:, :, 1:], value[:, :, 1:]
    elif mask == "zero":
        value = functional.pad(value[:, :, 1:], (0, 0, 1, 0))
    mixed = functional.scaled_dot_product_attention(query, key.to(value.dtype), value, scale=1.0)
    return mixed.transpose(1, 2).flatten(2), None


def _average_values(attention: Attention, normed: Tensor, mask: MaskMode | None) -> Tensor:
    """At tau = 0 every token gets the mean of V, which is V of the mean token."""
    mean = (normed[:, 1:] if mask else normed).mean(dim=1, keepdim=True)
    mixed = functional.linear(mean, *_projection(attention, VALUE))
    return mixed * (1 - 1 / normed.shape[1]) if mask == "zero" else mixed


def _attend_from_cls(
    attention: Attention, normed: Tensor, scale: float | Tensor, mask: MaskMode | None
) -> Tensor:
    """The CLS query alone needs neither K nor V: move it through their weights instead of every token."""
    heads = attention.num_heads
    query = functional.linear(normed[:, 0], *_projection(attention, QUERY)).unflatten(-1, (heads, 1, -1))
    query = (attention.q_norm(query) * scale).squeeze(2).transpose(0, 1)  # (heads, batch, head_dim)
    # K's bias adds the same amount to all of a query's logits, so the softmax drops it.
    key_weight, _ = _projection(attention, KEY)
    probe = query.to(key_weight.dtype) @ key_weight.unflatten(0, (heads, -1))  # (heads, batch, dim)
    weights = attention_weights((normed @ probe.permute(1, 2, 0)).mT, mask)  # (batch, heads, tokens)
    value_weight, value_bias = _projection(attention, VALUE)
    pooled = (weights @ normed).transpose(0, 1)
    mixed = (pooled @ value_weight.unflatten(0, (heads, -1)).mT).transpose(0, 1)  # (batch, heads, head_dim)
    if value_bias is not None:
        mixed = mixed + weights.sum(dim=-1, keepdim=True) * value_bias.view(heads, -1)
    return mixed.flatten(1)[:, None]


def _projection(attention: Attention, part: int) -> tuple[Tensor, Tensor | None]:
    bias = attention.qkv.bias
    return attention.qkv.weight.chunk(3)[part], None if bias is None else bias.chunk(3)[part]

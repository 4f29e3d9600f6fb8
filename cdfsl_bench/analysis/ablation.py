"""The last block with its query-key relation taken away or replaced."""

import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.encoder.blocks import attention_weights, finish_block, split_heads
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.values import MaskMode


@torch.no_grad()
def ablated_features(vit: Vit, tokens: Tensor, mask: MaskMode | None) -> dict[str, Tensor]:
    """The last block's input, (batch, tokens, dim), to CLS features under each of the five variants."""
    block = vit.net.blocks[-1]
    normed, cls = block.norm1(tokens), tokens[:, :1]
    query, key, value = split_heads(block.attn, normed)
    query, key = query.float(), key.float()
    logits = query @ key.mT * block.attn.scale
    if change_logits := vit.logits_hook(vit.depth - 1):
        logits = change_logits(logits)
    query, logits = query[:, :, :1], logits[:, :, :1]  # Only the CLS token is read out.
    cosines = functional.normalize(query, dim=-1) @ functional.normalize(key, dim=-1).mT
    identity, level = torch.zeros_like(logits), torch.zeros_like(logits)
    identity[..., 0] = 1
    relations = {
        "default": attention_weights(logits, mask),
        "identity": identity,
        "cosine": attention_weights(cosines, mask),
        "average": attention_weights(level, mask),
    }
    outputs = {"input tokens": cls + block.ls2(block.mlp(block.norm2(cls)))}
    for name, weights in relations.items():
        mixed = (weights @ value.float()).to(value.dtype).transpose(1, 2).flatten(2)
        outputs[name] = finish_block(block, cls, normed[:, :1], mixed)
    return {name: vit.final_norm(output)[:, 0] for name, output in outputs.items()}

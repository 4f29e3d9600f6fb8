"""A backbone's stages, with their shapes, parameters and FLOPs. No weights are needed."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cdfsl_bench.analysis.trace import trace
from cdfsl_bench.encoder.base import UNADJUSTED
from cdfsl_bench.encoder.plain import Plain
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.weights.checkpoint import Architecture, Weights


@dataclass(frozen=True)
class Stage:
    """For one image, and one of the stage's `repeats`. A multiply-add in a matrix product is two FLOPs."""

    name: str
    shape: tuple[int, ...]
    parameters: int = 0
    flops: int = 0
    repeats: int = 1
    # What a temperature of 0 leaves unused.
    query_key: bool = False


def list_stages(architecture: Architecture, image_size: int) -> list[Stage]:
    if not architecture.controllable:
        return _plain_stages(architecture, image_size)
    net = architecture.create(image_size, device="meta").eval()
    vit = Vit(net, architecture.mean, architecture.std)
    step = next(trace(vit, np.zeros((1, image_size, image_size, 3), np.uint8), UNADJUSTED))
    block, depth, patches = net.blocks[0], vit.depth, net.patch_embed.num_patches
    attention, tokens = block.attn, tuple(step.tokens.shape[1:])
    heads = (attention.num_heads, vit.token_count, attention.head_dim)

    def flops(module: nn.Module) -> int:
        layers = [each for each in module.modules() if isinstance(each, nn.Linear)]
        return 2 * vit.token_count * sum(layer.weight.numel() for layer in layers)

    query_key = _count(attention.qkv) * 2 // 3 + _count(attention.q_norm, attention.k_norm)
    projections, mixing = flops(attention.qkv) * 2 // 3, 2 * step.maps.numel() * attention.head_dim
    mlp, final = _count(block.norm2, block.mlp, block.ls2), _count(net.norm, net.fc_norm)
    prefix = "CLS" if vit.prefix_tokens == 1 else f"CLS and {vit.prefix_tokens - 1} more"
    embedding = net.patch_embed
    return [
        Stage("image", (3, image_size, image_size)),
        Stage(
            "patch embedding",
            (patches, vit.dim),
            _count(embedding),
            2 * patches * embedding.proj.weight.numel(),
        ),
        Stage(f"{prefix}, positions", tokens, _count_own(net) + _count(net.norm_pre)),
        Stage("queries, keys", heads, query_key, projections, depth, query_key=True),
        Stage("attention maps", tuple(step.maps.shape[1:]), 0, mixing, depth, query_key=True),
        Stage(
            "values, projection",
            tokens,
            _count(block) - query_key - mlp,
            flops(attention) - projections + mixing,
            depth,
        ),
        Stage("MLP", tokens, mlp, flops(block.mlp), depth),
        Stage(f"final norm, {'CLS' if architecture.pooling == 'cls' else 'mean'} feature", (vit.dim,), final),
    ]


def _plain_stages(architecture: Architecture, image_size: int) -> list[Stage]:
    """The shapes of the blocks that `features` can name. Parameters and FLOPs are the whole network's."""
    encoder = Weights.random(architecture).build(image_size)
    assert isinstance(encoder, Plain)
    with FlopCounterMode(display=False) as counter:
        encoder(torch.zeros(1, image_size, image_size, 3))
    return [
        Stage("image", (3, image_size, image_size)),
        *(Stage(f"block {index}", shape) for index, shape in enumerate(encoder.shapes)),
        Stage("whole network, pooled feature", (encoder.dim,), _count(encoder), counter.get_total_flops()),
    ]


def _count(*modules: nn.Module) -> int:
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def _count_own(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters(recurse=False))

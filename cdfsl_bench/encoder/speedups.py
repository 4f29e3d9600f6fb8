"""Rewrites of a frozen model's weights that make inference faster, and change it only by rounding."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

# oneDNN picks a layout for products of about this many rows; any other number works with it.
TYPICAL_ROWS = 1024


class PackedLinear(nn.Module):
    """A linear layer whose weight is put into oneDNN's layout once, instead of in every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)

    def forward(self, tokens: Tensor) -> Tensor:
        return _Product.apply(tokens, self) if tokens.requires_grad else self.product(tokens)

    def product(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self._packed, self.bias, "none", [], "")

    @cached_property
    def transposed(self) -> "PackedLinear":
        return PackedLinear(self.weight.T.contiguous(), None)

    def __reduce__(self) -> tuple[Any, ...]:
        # A packed tensor cannot be pickled or copied.
        return PackedLinear, (self.weight, self.bias)


class _Product(torch.autograd.Function):
    """The gradient by a packed layer's input, which is all that fitting temperatures needs."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, layer: PackedLinear) -> Tensor:
        context.layer = layer
        return layer.product(tokens.contiguous())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed.product(gradients[0].contiguous()), None


def has_onednn(device: torch.device) -> bool:
    on_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and torch.backends.mkldnn.is_available()


def pack_linear_layers(blocks: nn.Module) -> None:
    """Only where oneDNN has kernels for this processor and precision."""
    weight = next(blocks.parameters())
    if not has_onednn(weight.device):
        return
    if weight.dtype == torch.float32 or (
        weight.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    ):
        for name, layer in list(blocks.named_modules()):
            if isinstance(layer, nn.Linear):
                blocks.set_submodule(name, PackedLinear(layer.weight, layer.bias))


@torch.no_grad()
def fold_layer_scale(blocks: Any) -> None:
    """Multiply LayerScale into the layer before it, which saves two passes over the tokens in each block."""
    for block in blocks:
        for name, linear in (("ls1", block.attn.proj), ("ls2", block.mlp.fc2)):
            gamma = getattr(getattr(block, name), "gamma", None)
            if gamma is not None:
                linear.weight.mul_(gamma[:, None])
                if linear.bias is not None:
                    linear.bias.mul_(gamma)
                setattr(block, name, nn.Identity())

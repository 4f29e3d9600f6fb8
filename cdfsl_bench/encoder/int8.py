"""Linear layers in int8, on the oneDNN kernels that PyTorch ships.

Each token is rounded on a scale of its own, so an image's features do not depend on the rest of its batch.
"""

import torch
from torch import Tensor, nn

from cdfsl_bench.encoder.speedups import TYPICAL_ROWS, has_onednn
from cdfsl_bench.records.errors import InputError

# Without VNNI, a processor adds pairs of products in 16 bits, which 2 * 255 * 63 just fits.
WEIGHT_LEVELS, TOKEN_LEVELS = 63, 255


class Int8Linear(nn.Module):
    """It shows no `weight`, so no short cut goes round it, and a feature is the same whatever else a pass gives."""

    def __init__(self, exact: nn.Linear) -> None:
        super().__init__()
        self.exact = exact
        self._steps = (exact.weight.abs().amax(dim=1) / WEIGHT_LEVELS).clamp_min(1e-12)
        levels = (exact.weight / self._steps[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, [TYPICAL_ROWS, exact.in_features])
        self._zeros = torch.zeros_like(self._steps, dtype=torch.int64)
        self._sums = levels.sum(dim=1) * self._steps
        self._bias = torch.zeros_like(self._steps) if exact.bias is None else exact.bias

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.requires_grad:
            return self.exact(tokens)
        rows = tokens.flatten(0, -2)
        low, high = rows.amin(dim=1, keepdim=True), rows.amax(dim=1, keepdim=True)
        step = ((high - low) / TOKEN_LEVELS).clamp_min(1e-5 * high.abs() + 1e-12)
        # Each of these four steps has a vector kernel. One `addcmul` and one cast have none, and take twice as long.
        levels = (rows * (1 / step)).add_(0.5 - low / step).to(torch.int32).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            levels,
            1.0,
            0,
            self._packed,
            self._steps,
            self._zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        torch.addcmul(self._bias, products, step, out=products).addcmul_(low, self._sums)
        return products.unflatten(0, tokens.shape[:-1])


def quantise_linear_layers(blocks: nn.Module) -> None:
    if not has_onednn(next(blocks.parameters()).device):
        raise InputError("int8 runs on x86 processors only. Use another precision, or the CPU as the device.")
    for name, layer in list(blocks.named_modules()):
        if isinstance(layer, nn.Linear):
            blocks.set_submodule(name, Int8Linear(layer))

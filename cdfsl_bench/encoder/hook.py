"""A user's module, which may change the tokens that enter each block."""

import torch
from torch import Tensor, nn

from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.plugins import Plugin, blaming, load_plugin


class Hook(nn.Module):
    """The user's module stays in fp32, whatever the network computes in."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__()
        self.plugin, self.module = plugin, load_plugin(plugin)

    def forward(self, tokens: Tensor, block: int) -> Tensor:
        with blaming(self.plugin), torch.autocast(tokens.device.type, enabled=False):
            # A copy, so that a change in place spoils neither a gradient nor a block's pooled output.
            changed = self.module(tokens.to(torch.float32, copy=True), block)
        batch, _, dim = tokens.shape
        if not (isinstance(changed, Tensor) and changed.ndim == 3 and changed.shape[::2] == (batch, dim)):
            got = tuple(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
            raise WorkError(
                f'"{self.plugin.name}" must return (batch, tokens, dim) = ({batch}, any, {dim}) tokens, '
                f"but for block {block} it returned {got}."
            )
        return changed.to(tokens.dtype)

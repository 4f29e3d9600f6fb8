"""A user's module, which may change the tokens that enter each block, and each block's attention logits."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.plugins import Plugin, blaming, load_plugin

# What a hook is given if it has a parameter of that name without a default.
ON_REQUEST = ("pixels", "grid", "progress")
LOGITS_METHOD = "attention_logits"


class Hook(nn.Module):
    """The user's module stays in fp32, whatever the network computes in."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__()
        self.plugin, self.module = plugin, load_plugin(plugin)
        # The share of the training steps that are done. Whoever trains sets it.
        self.progress = 0.0
        self._pass: dict[str, Any] = {}
        self.changes_logits = hasattr(self.module, LOGITS_METHOD)
        on_tokens = self.module.forward if isinstance(self.module, nn.Module) else self.module
        # A module that only changes logits needs no `forward`.
        self._changes_tokens = not (
            self.changes_logits and getattr(on_tokens, "__func__", None) is nn.Module.forward
        )
        self._asked_with_tokens = _asked_by(on_tokens)
        self._asked_with_logits = (
            _asked_by(getattr(self.module, LOGITS_METHOD)) if self.changes_logits else []
        )

    def begin(self, pixels: Tensor, grid: tuple[int, int], device: torch.device) -> None:
        """Before the first block of every pass. pixels: (batch, size, size, 3) from 0 to 255"""
        self._pass = {"grid": grid, "progress": self.progress if self.training else 1.0}
        if "pixels" in (*self._asked_with_tokens, *self._asked_with_logits):
            self._pass["pixels"] = pixels.to(device, torch.float32, copy=True)

    def forward(self, tokens: Tensor, block: int) -> Tensor:
        if not self._changes_tokens:
            return tokens
        changed = self._call(self.module, self._asked_with_tokens, tokens, block)
        batch, _, dim = tokens.shape
        if not (isinstance(changed, Tensor) and changed.ndim == 3 and changed.shape[::2] == (batch, dim)):
            raise self._refusal(f"(batch, tokens, dim) = ({batch}, any, {dim}) tokens", changed, block)
        return changed.to(tokens.dtype)

    def logits(self, logits: Tensor, block: int) -> Tensor:
        """(batch, heads, tokens, tokens), after the temperature and before the CLS mask and the softmax."""
        changed = self._call(getattr(self.module, LOGITS_METHOD), self._asked_with_logits, logits, block)
        if not (isinstance(changed, Tensor) and changed.shape == logits.shape):
            wanted = f"(batch, heads, tokens, tokens) = {tuple(logits.shape)} from {LOGITS_METHOD}"
            raise self._refusal(wanted, changed, block)
        # A copy, since the CLS mask is written into it.
        return changed.to(logits.dtype, memory_format=torch.contiguous_format, copy=True)

    def _call(self, function: Callable[..., Any], asked: list[str], values: Tensor, block: int) -> Any:
        with blaming(self.plugin), torch.autocast(values.device.type, enabled=False):
            # A copy, so that a change in place spoils neither a gradient nor a block's pooled output.
            own = values.to(torch.float32, copy=True)
            return function(own, block, **{name: self._pass[name] for name in asked})

    def _refusal(self, wanted: str, returned: Any, block: int) -> WorkError:
        got = tuple(returned.shape) if isinstance(returned, Tensor) else type(returned).__name__
        return WorkError(
            f'"{self.plugin.name}" must return {wanted}, but for block {block} it returned {got}.'
        )


def _asked_by(function: Callable[..., Any]) -> list[str]:
    """A parameter with a default, or with a value from the sweep file, is the user's own."""
    further = list(inspect.signature(function).parameters.values())[2:]
    return [each.name for each in further if each.name in ON_REQUEST and each.default is each.empty]

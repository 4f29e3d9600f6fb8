"""An encoder: a network that turns pixels into features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Encoder(nn.Module):
    """`net` is a timm model without its classifier."""

    def __init__(self, net: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net: Any = net
        # Plain attributes, so that casting the module to bf16 leaves them exact.
        self.mean = torch.tensor(mean).view(3, 1, 1) * 255
        self.std = torch.tensor(std).view(3, 1, 1) * 255

    @property
    def device(self) -> torch.device:
        return next(self.net.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.net.parameters()).dtype

    def normalise(self, pixels: Tensor) -> Tensor:
        """(batch, height, width, 3) of any dtype, from 0 to 255, to the network's input."""
        self.mean, self.std = self.mean.to(self.device), self.std.to(self.device)
        images = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        return ((images - self.mean) / self.std).to(self.dtype)

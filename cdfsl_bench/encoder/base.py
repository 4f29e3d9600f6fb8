"""An encoder: a network that turns pixels into pooled outputs, and those into a feature."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cdfsl_bench.encoder.hardware import seeded, to_device
from cdfsl_bench.encoder.hook import Hook
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Adjustment, Method, Readout
from cdfsl_bench.records.plugins import blaming

UNADJUSTED, NO_ROLLOUT = Adjustment(), Readout()
Pooled = dict[Part, Tensor]


@dataclass(frozen=True)
class Request:
    """What one pass should give. `readout` says how a `rollout` part is pooled."""

    parts: frozenset[Part]
    adjustment: Adjustment = UNADJUSTED
    readout: Readout = NO_ROLLOUT

    @classmethod
    def of(cls, method: Method, also: Collection[Part] = ()) -> Self:
        return cls(method.needs.union(also), method.adjustment, method.readout)

    @property
    def top(self) -> int:
        """The last block that has to run."""
        return max(part.block for part in self.parts)

    def name(self, part: Part) -> str:
        """Tells a part from all others of the same weights and adjustment."""
        rollout = f".{self.readout.fusion}.{self.readout.discard_ratio}" if part.kind == "rollout" else ""
        return f"{part.kind}.{part.block}{rollout}"


class Encoder(nn.Module):
    """`net` is a timm model without its classifier. It is always in eval mode, so BatchNorm learns no statistics."""

    # The width of the `last` feature, and its part.
    dim: int
    last: Part
    # Tokens in an image, or their equivalent: it sizes batches.
    token_count: int
    # Rows and columns of a transformer's patches.
    grid: tuple[int, int]

    def __init__(self, net: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.net: Any = net.eval()
        self.hook: Hook | None = None
        # Plain attributes, so that casting the module to bf16 leaves them exact.
        self.mean = torch.tensor(mean).view(3, 1, 1) * 255
        self.std = torch.tensor(std).view(3, 1, 1) * 255

    @property
    def device(self) -> torch.device:
        return next(self.net.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.net.parameters()).dtype

    def pool(self, pixels: Tensor, request: Request, head_taus: Tensor | None = None) -> Pooled:
        """(batch, height, width, 3) of any dtype, from 0 to 255, to (batch, dim) parts in at least fp32.

        It is differentiable. `head_taus`, (blocks, heads), replaces the adjustment's temperatures.
        """
        raise NotImplementedError

    def freeze(self, device: torch.device, dtype: torch.dtype) -> None:
        """From now on, compute in `dtype` as fast as can be, with weights that never change.

        int8 is for a ViT's linear layers, with all else in fp32.
        """
        raise NotImplementedError

    def top_parameters(self, blocks: int) -> list[nn.Parameter]:
        """Those of the last blocks, and of what follows them."""
        raise NotImplementedError

    def forward(
        self, pixels: Tensor, adjustment: Adjustment = UNADJUSTED, head_taus: Tensor | None = None
    ) -> Tensor:
        """The `last` feature."""
        return self.pool(pixels, Request(frozenset([self.last]), adjustment), head_taus)[self.last]

    def train(self, mode: bool = True) -> Self:
        """Only a hook has a training mode."""
        if self.hook:
            self.hook.train(mode)
        return self

    def set_progress(self, share: float) -> None:
        """Tell a hook how much of the training is done."""
        if self.hook:
            self.hook.progress = share

    def attach(self, hook: Hook, image_size: int) -> None:
        """Try the hook on a few images, which also gives its lazy layers their shapes."""
        self.hook = hook.eval()
        noise = torch.rand(2, 6, image_size, image_size, 3, generator=torch.Generator().manual_seed(0)) * 255
        noise[1, :3] = noise[0, :3]
        with torch.no_grad(), self.blame():
            self(noise[0, :2])
            tries = []
            for pixels in noise:
                with seeded(0, self.device):
                    tries.append(self(pixels)[:3])
        if not torch.allclose(tries[0], tries[1], rtol=1e-3, atol=1e-4, equal_nan=True):
            raise WorkError(
                f'"{hook.plugin.name}" mixes the images of a batch at test time. An image would then be labelled '
                "with the help of others. Mix images only while self.training is true."
            )

    def blame(self) -> AbstractContextManager[None]:
        """A network that fails on a hook's tokens, or in their gradient, fails because of the hook."""
        return blaming(self.hook.plugin) if self.hook else nullcontext()

    def begin(self, pixels: Tensor) -> Tensor:
        """Every pass starts here. Returns the network's input."""
        if self.hook:
            self.hook.begin(pixels, self.grid, self.device)
        return self.normalise(pixels)

    def normalise(self, pixels: Tensor) -> Tensor:
        self.mean, self.std = self.mean.to(self.device), self.std.to(self.device)
        images = to_device(pixels, self.device).permute(0, 3, 1, 2)
        return ((images - self.mean) / self.std).to(self.dtype)


def join(pooled: Mapping[Part, Tensor], method: Method) -> Tensor:
    """The method's feature, (images, dim): `last` as it is, and otherwise unit parts in a unit vector."""
    parts = {part: pooled[part] for part in method.parts}
    for rollout in (part for part in method.needs if part.kind == "rollout"):
        cls = Part("cls", rollout.block)
        parts[cls] = parts[cls].lerp(pooled[rollout], method.readout.weight)
    if method.features == "last":
        return parts[method.parts[0]]
    return normalize(torch.cat([normalize(each, dim=-1) for each in parts.values()], dim=-1), dim=-1)


def widened(values: Tensor) -> Tensor:
    """In at least fp32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))

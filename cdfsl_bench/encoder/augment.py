"""Training augmentation for a whole batch at once, on the device that holds it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.encoder.hardware import to_device

JITTER = 0.4
LUMA = (0.299, 0.587, 0.114)
# Before PyTorch 2.13, these devices have no border padding.
CLAMPS_GRID = ("mps",)


def augment(
    pixels: Tensor, size: int, generator: torch.Generator, *, flips: bool, min_area: float = 0.08
) -> Tensor:
    """Random resized crop, colour jitter and, if `flips`, a mirror image half of the time.

    pixels: (batch, height, width, 3) uint8; returns: (batch, size, size, 3) fp32, from 0 to 255
    The generator is a CPU one, so that every device sees the same crops.
    """
    uniform = to_device(torch.rand(8, len(pixels), generator=generator), pixels.device)
    area = min_area + (1 - min_area) * uniform[0]
    aspect = ((2 * uniform[1] - 1) * math.log(4 / 3)).exp()
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    left, top = (2 * uniform[2] - 1) * (1 - width), (2 * uniform[3] - 1) * (1 - height)
    if flips:
        width = torch.where(uniform[4] < 0.5, -width, width)
    zero = torch.zeros_like(width)
    crops = torch.stack([width, zero, left, zero, height, top], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(crops, [len(pixels), 3, size, size], align_corners=False)
    images = _sample(pixels.permute(0, 3, 1, 2).float(), grid)

    brightness, contrast, saturation = (1 + JITTER * (2 * uniform[5:] - 1))[..., None, None, None]
    images = (images * brightness).clamp_(0, 255)
    images = _grey(images).mean(dim=(2, 3), keepdim=True).lerp(images, contrast).clamp_(0, 255)
    return _grey(images).lerp(images, saturation).clamp_(0, 255).permute(0, 2, 3, 1)


def _sample(images: Tensor, grid: Tensor) -> Tensor:
    """Beyond the outermost pixels' centres, the border goes on."""
    if images.device.type in CLAMPS_GRID:
        height, width = images.shape[2:]
        edge = grid.new_tensor([1 - 1 / width, 1 - 1 / height])
        return functional.grid_sample(images, grid.clamp(-edge, edge), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue

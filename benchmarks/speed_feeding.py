"""How fast the host can hand images to a device: the most that any GPU could be fed."""

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed_baselines import seconds_of
from cdfsl_bench.encoder.base import Encoder, Pooled, Request
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import pick_batch_size
from cdfsl_bench.records.features import Part

TOKENS, DIM, REPEATS = 257, 384, 9


class _Free(Encoder):
    """Its feature is an image's first bytes."""

    last, token_count = Part("cls", 0), TOKENS

    def freeze(self, device: torch.device, dtype: torch.dtype) -> None:
        self.to(device)

    def pool(self, pixels: Tensor, request: Request, head_taus: Tensor | None = None) -> Pooled:
        return {self.last: pixels.flatten(1)[:, :DIM].float()}


def feeding_seconds(pixels: np.ndarray, device: torch.device) -> tuple[float, float]:
    """A pass, and a plain copy into one buffer. Both take the batches that a GPU gets."""
    extractor = Extractor(_Free(nn.Linear(1, 1), (0, 0, 0), (1, 1, 1)), device, torch.float32)
    size = extractor.batch_size = pick_batch_size(torch.device("cuda"), TOKENS)
    request, buffer = Request(frozenset([_Free.last])), np.array(pixels[:size])

    def copy() -> None:
        for first in range(0, len(pixels), size):
            batch = pixels[first : first + size]
            buffer[: len(batch)] = batch

    turns = [
        (seconds_of(lambda: extractor.pooled(pixels, request)), seconds_of(copy)) for _ in range(REPEATS)
    ]
    ours, plain = np.median(turns, axis=0)
    return float(ours), float(plain)

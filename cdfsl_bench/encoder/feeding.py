"""A pool's pixels to the device, a batch at a time, through buffers that are reused."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor


def in_batches(order: np.ndarray, size: int) -> list[np.ndarray]:
    return [order[first : first + size] for first in range(0, len(order), size)]


def feed(pixels: np.ndarray, batches: Sequence[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """The images at each batch's rows. A batch may be overwritten once the next is asked for."""
    if device.type == "cuda":
        yield from _feed_gpu(pixels, batches, device)
        return
    buffer = _buffer(pixels, batches, pinned=False)
    for rows in batches:
        yield _gather(pixels, rows, buffer).to(device)


def _feed_gpu(pixels: np.ndarray, batches: Sequence[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """The host fills one buffer while the other is copied, on a stream beside the one that computes."""
    buffers = [(_buffer(pixels, batches, pinned=True), torch.cuda.Event()) for _ in range(2)]
    copying, computing = _copying_stream(device), torch.cuda.current_stream(device)
    for number, rows in enumerate(batches):
        buffer, copied = buffers[number % 2]
        copied.synchronize()
        with torch.cuda.stream(copying):
            batch = _gather(pixels, rows, buffer).to(device, non_blocking=True)
            copied.record()
        computing.wait_event(copied)
        batch.record_stream(computing)
        yield batch


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes: memory that is freed on a stream serves only that stream again."""
    return torch.cuda.Stream(device)


def _buffer(pixels: np.ndarray, batches: Sequence[np.ndarray], *, pinned: bool) -> Tensor:
    largest = max(map(len, batches), default=0)
    return torch.empty(largest, *pixels.shape[1:], dtype=torch.uint8, pin_memory=pinned)


def _gather(pixels: np.ndarray, rows: np.ndarray, buffer: Tensor) -> Tensor:
    batch = buffer[: len(rows)]
    # In its default mode, `take` fills an array of its own first.
    np.take(pixels, rows, axis=0, out=batch.numpy(), mode="clip")
    return batch

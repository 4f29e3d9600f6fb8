"""What to compute on, and in which precision."""

import ctypes
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any, TypeVar

import torch
from torch import Tensor

from cdfsl_bench.encoder.devices import BUSY, avoid_compiling, cuda_fault, first_free_gpu
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.values import Precision

T = TypeVar("T")

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
# Of a worker's share of a GPU's memory. The rest is for its models and batches.
GPU_BUDGET = 0.4
# How long a busy GPU that was asked for is waited for. A worker that is ending may still hold it.
BUSY_SECONDS = 60
BATCH_TOKENS = {"cpu": 1100, "cuda": 65_536, "mps": 8192}


def prepare_process(threads: int | None = None) -> None:
    """Settings for a whole process, so a command or worker calls this and the library never does."""
    if threads is not None:
        torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # By default, freed tensors go back to the kernel, and each batch pays to fault their pages in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


def pick_device(wanted: str = "auto", precision: str | None = None) -> torch.device:
    """`auto` is the first free GPU, if CUDA really computes there. Only a CPU computes in int8."""
    if wanted == "cuda" or (wanted == "auto" and precision != "int8" and torch.cuda.device_count()):
        index = _wait_for_gpu(BUSY_SECONDS if wanted == "cuda" else 0)
        fault = BUSY if index is None else cuda_fault([index])
        if index is not None and fault is None:
            avoid_compiling()
            if index:
                torch.cuda.set_device(index)  # Pinned memory and seeds go to the current GPU.
            return torch.device("cuda", index)
        if wanted == "cuda":
            raise InputError(f'PyTorch has no "cuda" device to use: {fault} Or use --device cpu.')
        print(f"note: {fault} This runs on the CPU.", file=sys.stderr)
    elif wanted not in ("auto", "cpu") and not (wanted == "mps" and torch.backends.mps.is_available()):
        raise InputError(f'PyTorch finds no "{wanted}" device on this machine. Use --device auto or cpu.')
    return torch.device("cpu" if wanted == "auto" else wanted)


def _wait_for_gpu(seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while (index := first_free_gpu()) is None and time.monotonic() < deadline:
        time.sleep(1)
    return index


def likely_device(*, gpus: bool) -> torch.device:
    """For a process that only plans, and so should take no hold on a GPU."""
    return torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")


def native_precision(device: torch.device) -> Precision:
    """What `auto` is: bf16 only where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """For training: the weights stay in fp32, where a step of 1e-6 is not lost."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


@contextmanager
def true_fp32() -> Iterator[None]:
    """By default, cuDNN computes fp32 convolutions with the 10 bits of TF32."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    # Unless this flag agrees with both precisions, code that reads it raises.
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[0] == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For a plug-in that draws from PyTorch's global generator. The caller's own stream goes on afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield


def to_device(batch: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, so that the copy does not wait for the work that the GPU has yet to do."""
    pinned = batch.pin_memory() if batch.is_cpu and device.type == "cuda" else batch
    return pinned.to(device, non_blocking=device.type == "cuda")


def pick_budget(device: torch.device, share: float = 1.0) -> float:
    """Gigabytes of activations to keep, by default. `share` is the part of a GPU that this process was given."""
    return GPU_BUDGET * share * torch.cuda.mem_get_info(device)[1] / 1e9 if device.type == "cuda" else 1.0


def pick_batch_size(device: torch.device, token_count: int) -> int:
    """On a CPU, each thread's share of a batch should stay in its cache; a GPU wants to be filled."""
    threads = min(torch.get_num_threads(), 8) if device.type == "cpu" else 1
    return max(1, BATCH_TOKENS[device.type] * threads // token_count)


def within_memory(work: Callable[[], T], shrink: Callable[[], bool]) -> T:
    """Do the work, again after each `shrink` for as long as memory runs out. That returns whether it could."""
    while True:
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            # Only CUDA has an exception of its own; the other allocators raise a RuntimeError.
            phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
            if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not any(
                phrase in str(error) for phrase in phrases
            ):
                raise
        if not shrink():
            raise WorkError("one image does not fit in memory. Lower the image size.")


class Chunks:
    """Takes a batch in parts of `size` images, which halves whenever memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def map(
        self, work: Callable[..., Tensor], *batch: Tensor, before: Callable[[], object] = lambda: None
    ) -> list[Tensor]:
        """`work` on each part of the batch's tensors. Every try starts with `before`."""

        def attempt() -> list[Tensor]:
            before()
            with true_fp32():
                return list(map(work, *(each.split(self.size) for each in batch)))

        return within_memory(attempt, lambda: self.shrink(len(batch[0])))

    def shrink(self, images: int) -> bool:
        """Whether a batch of so many images could still be cut finer."""
        used = min(self.size, images)
        self.size = (used + 1) // 2
        return used > 1


def describe_environment(device: torch.device) -> dict[str, str]:
    """What is recorded with a result, but left out of its key."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    packages = {"cdfsl-bench", "torch", "timm", "numpy", "pillow"}
    versions = {
        found.name.lower(): found.version
        for package in packages
        for found in metadata.distributions(name=package)
    }
    return {
        "device": f"{device.type} ({name})",
        "python": platform.python_version(),
        **dict(sorted(versions.items())),
    }

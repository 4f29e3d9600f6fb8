"""Whether a device really computes, and if not, what would mend it."""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.nn import functional

# The oldest NVIDIA driver for each major version of CUDA.
DRIVERS = {"11": 450, "12": 525, "13": 580}
BUILDS = "https://pytorch.org/get-started/locally/ lists the builds."
# CUDA's words when it cannot make a context: on a full GPU, and on one that another process holds exclusively.
BUSY_PHRASES = ("out of memory", "busy or unavailable")
BUSY = (
    "every GPU is full, or is held by another process in exclusive mode; `nvidia-smi` shows by which. "
    "Workers cannot share an exclusive GPU."
)


def present_devices() -> list[torch.device]:
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    names = ["cpu", *(f"cuda:{index}" for index in gpus)]
    if torch.backends.mps.is_available():
        names.append("mps")
    return list(map(torch.device, names))


def computation_fault(device: torch.device) -> str | None:
    """What goes wrong in a small computation there. None if nothing does, or if it is only busy, which passes."""
    try:
        found, expected = _compute(device), _compute(torch.device("cpu"))
    except (RuntimeError, AssertionError) as error:
        return None if _says_busy(error) else str(error).strip().partition("\n")[0]
    return None if (found - expected).norm() < 0.01 * expected.norm() else "its numbers differ from the CPU's"


def is_busy(device: torch.device) -> bool:
    try:
        _compute(device)
    except (RuntimeError, AssertionError) as error:
        return _says_busy(error)
    return False


def first_free_gpu() -> int | None:
    """None if all are busy. It takes no hold on those after the one that it finds."""
    indices = range(max(torch.cuda.device_count(), 1))
    with warnings.catch_warnings(action="ignore"):  # `cuda_fault` says what they would.
        return next((index for index in indices if not is_busy(torch.device("cuda", index))), None)


def free_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    indices, visible = range(torch.cuda.device_count()), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, indices))
    return [names[index] for index in indices if not is_busy(torch.device("cuda", index))]


def avoid_compiling() -> None:
    """From 2.14, PyTorch sends some products on a GPU to Triton, which fails without a C compiler and Python.h."""
    compiler = any(map(shutil.which, [os.environ.get("CC") or "gcc", "clang"]))
    if compiler and Path(sysconfig.get_path("include"), "Python.h").exists():
        return
    if triton := getattr(getattr(torch.backends, "python_native", None), "triton", None):
        triton.disable()


def _compute(device: torch.device) -> torch.Tensor:
    values = torch.randn(2, 4, 16, 16, generator=torch.Generator().manual_seed(0)).to(device)
    mixed = functional.scaled_dot_product_attention(values, values, values)
    return functional.conv2d(mixed @ values, values[..., :3, :3]).cpu()


def _says_busy(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in BUSY_PHRASES)


def cuda_fault(indices: Iterable[int] | None = None) -> str | None:
    """Why PyTorch cannot use these GPUs, by default all, and the way out, as a sentence's end. None if it can."""
    build = f"PyTorch {torch.__version__}"
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} was built without CUDA. Install a build for your GPU; {BUILDS}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's own words on what follows.
        if not torch.cuda.is_available():
            driver = DRIVERS.get(str(torch.version.cuda).partition(".")[0], "a recent one")
            return (
                f"{build} finds no GPU that it can use. It was built for CUDA {torch.version.cuda}, which needs an "
                f"NVIDIA GPU and driver {driver} or later; `nvidia-smi` shows yours. Update the driver, or install "
                f"a build for an older CUDA, such as 12.6, or for ROCm on an AMD GPU; {BUILDS}"
            )
        for index in range(torch.cuda.device_count()) if indices is None else indices:
            if fault := computation_fault(torch.device("cuda", index)):
                return (
                    f"a small computation on GPU {index} fails: {fault.rstrip('.')}. {_way_out(index, build)}"
                )
    return None


def _way_out(index: int, build: str) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    kernels = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    if kernels and 10 * major + minor < min(kernels):
        return f"{build} has no kernels for a GPU as old as sm_{major}{minor}. Install its CUDA 12.6 build; {BUILDS}"
    if kernels and major > max(kernels) // 10:
        return (
            f"{build} has no kernels for a GPU as new as sm_{major}{minor}. Install a newer build; {BUILDS}"
        )
    return "`nvidia-smi` shows the GPU's state, and CUDA_VISIBLE_DEVICES can leave it out."

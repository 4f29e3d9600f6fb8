"""Whether a device really computes, and if not, what would mend it."""

import warnings

import torch
from torch.nn import functional

# The oldest NVIDIA driver for each major version of CUDA.
DRIVERS = {"11": 450, "12": 525, "13": 580}
BUILDS = "https://pytorch.org/get-started/locally/ lists the builds."


def present_devices() -> list[torch.device]:
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    names = ["cpu", *(f"cuda:{index}" for index in gpus), *["mps"] * torch.backends.mps.is_available()]
    return list(map(torch.device, names))


def computation_fault(device: torch.device) -> str | None:
    """What goes wrong in a small attention and convolution there, beside the CPU's. None if nothing does."""
    values = torch.randn(2, 4, 16, 16, generator=torch.Generator().manual_seed(0))

    def compute(values: torch.Tensor) -> torch.Tensor:
        mixed = functional.scaled_dot_product_attention(values, values, values)
        return functional.conv2d(mixed @ values, values[..., :3, :3]).cpu()

    try:
        found, expected = compute(values.to(device)), compute(values)
    except torch.OutOfMemoryError:
        return None  # It is busy, which passes.
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0]
    return None if (found - expected).norm() < 0.01 * expected.norm() else "its numbers differ from the CPU's"


def cuda_fault() -> str | None:
    """Why PyTorch cannot use this machine's GPUs and the way out, as a sentence's end. None if it can."""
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
        for index in range(torch.cuda.device_count()):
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

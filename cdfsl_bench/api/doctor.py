"""Checks of one machine: its devices, a model on each of them, the work folder and the store."""

import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import numpy as np
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.encoder.base import Request
from cdfsl_bench.encoder.devices import BUSY, computation_fault, cuda_fault, is_busy, present_devices
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import DTYPES, native_precision
from cdfsl_bench.records.errors import InputError, WorkError, describe_failure
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.running.cluster import usable_cpus
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import read_weights

# The largest relative distance from the CPU's fp32 features that rounding explains.
DISTANCES = {"fp32": 1e-3, "bf16": 0.1}
LEAST_FREE_GB = 2


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def run_checks(model: str, image_size: int, workdir: Workdir, db: str | None) -> Iterator[Check]:
    """A check that fails does not stop the others."""
    versions = ", ".join(
        f"{name} {metadata.version(name)}" for name in ("cdfsl-bench", "torch", "timm", "ray")
    )
    yield Check("software", True, f"Python {platform.python_version()}, {versions}")
    working = []
    for device in present_devices():
        check = _check(f"device {device}", partial(_device, device))
        if check.ok:
            working.append(device)
        yield check
    if _driver_lists_a_gpu() and not any(device.type == "cuda" for device in working):
        yield Check("GPU", False, f"nvidia-smi lists a GPU, but {cuda_fault() or BUSY}")
    try:
        weights = read_weights(model)
        expected = _features(weights, image_size, torch.device("cpu"), "fp32")
    except (InputError, WorkError) as error:
        yield Check("model", False, str(error))
    else:
        yield Check("model", True, f"{model} gives {expected.shape[1]} features at {image_size} pixels")
        for device in working:
            for precision in dict.fromkeys(["fp32", native_precision(device)]):
                if (device.type, precision) != ("cpu", "fp32"):
                    yield _check(
                        f"model on {device}",
                        partial(_model, weights, image_size, device, precision, expected),
                    )
    yield _check("work folder", partial(_folder, workdir))
    yield _check("store", partial(_store, workdir, db))


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name, True, look())
    except (InputError, RuntimeError, OSError) as error:
        return Check(name, False, describe_failure(error))


def _device(device: torch.device) -> str:
    if is_busy(device):
        raise WorkError(
            "it is full, or another process holds it in exclusive mode. Work goes to the other GPUs."
        )
    if fault := computation_fault(device):
        raise WorkError(f"a small computation fails: {fault}")
    if device.type == "cuda":
        facts = torch.cuda.get_device_properties(device)
        what = f"{facts.name} with {facts.total_memory / 1e9:.0f} GB"
    else:
        what = f"{usable_cpus()} usable core(s)" if device.type == "cpu" else "Apple's GPU"
    return f"{what}; computes in {native_precision(device)} by default"


def _driver_lists_a_gpu() -> bool:
    program = shutil.which("nvidia-smi")
    return program is not None and b"GPU 0" in subprocess.run([program, "-L"], capture_output=True).stdout


def _features(weights: Weights, image_size: int, device: torch.device, precision: str) -> torch.Tensor:
    ramps = np.indices((2, image_size, image_size, 3)).transpose(1, 2, 3, 4, 0) @ [90, 2, 1, 60]
    encoder = weights.build(image_size)
    pooled = Extractor(encoder, device, DTYPES[precision]).pooled(
        (ramps % 256).astype(np.uint8), Request(frozenset([encoder.last]))
    )
    return pooled[encoder.last].cpu()


def _model(
    weights: Weights, image_size: int, device: torch.device, precision: str, expected: torch.Tensor
) -> str:
    distance = float((_features(weights, image_size, device, precision) - expected).norm() / expected.norm())
    found = f"in {precision}, its features are {distance:.2g} of their length from the CPU's in fp32"
    if distance > DISTANCES[precision]:
        raise WorkError(f"{found}, which is more than rounding. Use --precision fp32 or another device.")
    return found


def _folder(workdir: Workdir) -> str:
    workdir.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=workdir.root) as file:
        file.write(b"written")
    free = shutil.disk_usage(workdir.root).free / 1e9
    if free < LEAST_FREE_GB:
        raise WorkError(
            f"{workdir.root} has only {free:.1f} GB free. Free some space, or use another --workdir."
        )
    return f"{workdir.root} can be written, and has {free:,.0f} GB free"


def _store(workdir: Workdir, db: str | None) -> str:
    database = Database(workdir.root, db)
    database.check_writable()
    return f"{database} opens, and can be written"

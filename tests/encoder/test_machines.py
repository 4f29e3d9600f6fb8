"""GPUs that are busy, machines without a compiler, and PyTorch's gaps. No GPU is used: CUDA's errors are simulated."""

import subprocess
import sys

import pytest
import torch

from cdfsl_bench.api import doctor
from cdfsl_bench.encoder import augment, devices, hardware
from cdfsl_bench.records.errors import InputError, WorkError

FULL = torch.AcceleratorError("CUDA error: out of memory")
HELD = torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
BROKEN = torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered")


@pytest.fixture
def gpus(monkeypatch):
    """Takes each GPU's error, or None. Returns the list of those that were touched."""
    compute, touched = devices._compute, []

    def pretend(*errors):
        def on(device):
            if device.type == "cuda":
                touched.append(device.index)
                if errors[device.index]:
                    raise errors[device.index]
            return compute(torch.device("cpu"))

        monkeypatch.setattr(devices, "_compute", on)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        answers = {"is_available": True, "device_count": len(errors), "set_device": None}
        for name, answer in (answers | {"get_device_capability": (9, 0), "get_arch_list": []}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        return touched

    return pretend


@pytest.mark.parametrize("busy", [FULL, HELD, torch.OutOfMemoryError("Tried to allocate 2 MiB")], ids=str)
def test_a_busy_gpu_is_passed_over_and_is_no_fault_of_the_machine(gpus, busy, monkeypatch):
    touched = gpus(busy, None, None)
    assert hardware.pick_device() == torch.device("cuda", 1) and 2 not in touched
    assert devices.cuda_fault() is None
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert devices.free_gpus() == ["6", "7"]
    with pytest.raises(WorkError, match="it is full"):
        doctor._device(torch.device("cuda", 0))


def test_when_all_are_busy_auto_takes_the_cpu_and_cuda_says_why(gpus, monkeypatch, capsys):
    gpus(FULL, HELD)
    assert hardware.pick_device().type == "cpu" and "every GPU is full" in capsys.readouterr().err
    monkeypatch.setattr(hardware, "BUSY_SECONDS", 0)
    with pytest.raises(InputError, match="exclusive mode"):
        hardware.pick_device("cuda")


def test_a_worker_waits_for_the_gpu_that_the_last_one_still_holds(gpus, monkeypatch):
    gpus(HELD)
    monkeypatch.setattr(hardware.time, "sleep", lambda seconds: gpus(None))
    assert hardware.pick_device("cuda") == torch.device("cuda", 0)


def test_a_broken_gpu_is_not_taken_for_a_busy_one(gpus):
    gpus(BROKEN)
    with pytest.raises(InputError, match="ECC error"):
        hardware.pick_device("cuda")


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="this PyTorch has no Triton kernels")
def test_without_a_compiler_pytorch_sends_nothing_to_triton():
    code = (
        "import os, torch; from cdfsl_bench.encoder.devices import avoid_compiling\n"
        "triton = torch.backends.python_native.triton; print(triton.enabled)\n"
        "os.environ['PATH'] = os.environ['CC'] = ''; avoid_compiling(); print(triton.enabled)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]


def test_the_cudnn_flag_can_be_read_in_true_fp32_and_after_it():
    cudnn = torch.backends.cudnn
    with hardware.true_fp32():
        assert (cudnn.allow_tf32, cudnn.conv.fp32_precision) == (False, "ieee")
    assert (cudnn.allow_tf32, cudnn.conv.fp32_precision) == (True, "tf32")


def test_crops_without_border_padding_are_the_same(monkeypatch):
    pixels = torch.randint(
        256, (200, 9, 12, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )

    def crops():
        return augment.augment(pixels, 32, torch.Generator().manual_seed(0), flips=True)

    expected = crops()
    monkeypatch.setattr(augment, "CLAMPS_GRID", ("cpu",))
    torch.testing.assert_close(crops(), expected, atol=1e-2, rtol=0)

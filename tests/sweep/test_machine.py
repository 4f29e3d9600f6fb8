"""What a sweep makes of the machine that it finds: GPUs, a Ray that does not start, and workers that go bad."""

import os
import re
import site
from pathlib import Path

import pytest
import torch

from cdfsl_bench.encoder import devices
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.spec import Resources
from cdfsl_bench.sweep.running.cluster import connect
from cdfsl_bench.sweep.running.placement import Node, Share, place
from cdfsl_bench.sweep.running.worker import Worker

CPUS, GPUS = Node("a", 8, 0), Node("b", 8, 2)


@pytest.mark.parametrize(
    ("wanted", "nodes", "jobs", "expected"),
    [
        ({}, [CPUS], (3, 0), (Share(1, 0), Share(2, 0), 8)),
        ({}, [CPUS], (1, 2), (Share(4, 0), Share(8, 0), 2)),
        ({}, [CPUS, GPUS], (3, 1), (Share(1, 1), Share(1, 1), 2)),
        ({"gpus_per_trial": 0.5, "cpus_per_training": 2}, [GPUS], (1, 0), (Share(1, 0.5), Share(2, 1), 4)),
        ({"gpus_per_trial": 0}, [GPUS], (1, 0), (Share(1, 0), Share(1, 1), 8)),
        ({}, [Node("c", 8, 0, broken=True)], (1, 0), (Share(1, 0), Share(8, 0), 8)),
    ],
)
def test_work_gets_gpus_where_they_work_and_else_all_cores(wanted, nodes, jobs, expected):
    found = place(Resources(**wanted), nodes, *jobs)
    assert (found.trial, found.training, found.concurrent_trials) == expected


def test_a_share_that_no_node_has_is_refused():
    with pytest.raises(InputError, match=r"no node has 1 CPUs and 0\.5 GPUs"):
        place(Resources(gpus_per_trial=0.5), [CPUS], 0)


@pytest.mark.parametrize(
    ("cuda", "available", "way_out"),
    [
        (None, False, "built without CUDA"),
        ("13.0", False, "driver 580 or later"),
        ("13.0", True, "as old as sm_70.*CUDA 12.6"),
    ],
)
def test_an_unusable_gpu_is_told_with_what_mends_it(monkeypatch, cuda, available, way_out):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    answers = {
        "is_available": available,
        "device_count": 1,
        "get_device_capability": (7, 0),
        "get_arch_list": ["sm_75", "sm_90a"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(devices, "computation_fault", lambda device: "no kernel image is available")
    assert re.search(way_out, devices.cuda_fault())


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_worker_whose_device_no_longer_computes_asks_to_be_replaced(workdir, spoiled):
    from cdfsl_bench.sweep.running import tasks

    worker = Worker("sweep", workdir, 0)
    worker.tasks = object.__new__(tasks.Tasks)
    worker.tasks.device = torch.device("meta" if spoiled else "cpu")  # Nothing can be read back from `meta`.
    reply = worker.run("evaluate", None, None)
    assert reply.error.startswith("TypeError") and reply.worker_lost == spoiled


def test_a_ray_that_times_out_is_a_plain_message_and_keeps_the_user_site(workdir, monkeypatch):
    seen = {}

    def init(*_, **options):
        seen.update(os.environ, **options)
        raise Exception("The current node timed out during startup.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        monkeypatch.setattr("ray.init", init)
    with (
        pytest.raises(WorkError, match=r"Ray did not start \(The current node timed out.*run this again"),
        connect("title", workdir.root),
    ):
        pass
    assert seen["PYTHONUSERBASE"] == site.getuserbase() and seen["HOME"] != str(Path.home())
    assert not Path(seen["HOME"]).exists()

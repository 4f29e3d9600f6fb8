"""What a sweep makes of the machine that it finds: GPUs, a Ray that does not start, and workers that go bad."""

import json
import os
import pickle
import re
import site
import subprocess
from pathlib import Path

import psutil
import pytest
import torch

from cdfsl_bench.encoder import devices
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.records.spec import Resources
from cdfsl_bench.sweep.running.cluster import Cluster
from cdfsl_bench.sweep.running.home import environment_of, private_home
from cdfsl_bench.sweep.running.placement import Node, Share, check_fits, place
from cdfsl_bench.sweep.running.worker import ORDER, JobError, Order, Worker
from tests.servers import running
from tests.sweep.running import write_sweep

CPUS, GPUS = Node(8, 0), Node(8, 2)


@pytest.mark.parametrize(
    ("wanted", "nodes", "jobs", "expected"),
    [
        ({}, [CPUS], (3, 0), (Share(1, 0), Share(2, 0), 8)),
        ({}, [CPUS], (1, 2), (Share(4, 0), Share(8, 0), 2)),
        ({}, [CPUS, GPUS], (3, 1), (Share(1, 1), Share(1, 1), 2)),
        ({"gpus_per_trial": 0.5, "cpus_per_training": 2}, [GPUS], (1, 0), (Share(1, 0.5), Share(2, 1), 4)),
        ({"gpus_per_trial": 0}, [GPUS], (1, 0), (Share(1, 0), Share(1, 1), 8)),
    ],
)
def test_work_gets_gpus_where_they_work_and_else_all_cores(wanted, nodes, jobs, expected):
    found = place(Resources(**wanted), nodes, *jobs)
    assert (found.trial, found.training, found.trial.room(nodes)) == expected


def test_a_share_that_no_node_has_is_refused():
    with pytest.raises(InputError, match=r"lacks 1 CPU\(s\) and 0\.5 GPU"):
        check_fits(place(Resources(gpus_per_trial=0.5), [CPUS], 0), [CPUS], 0)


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
def test_a_worker_whose_device_no_longer_computes_asks_to_be_replaced(
    workdir, tmp_path, monkeypatch, spoiled
):
    from cdfsl_bench.sweep.running import tasks

    monkeypatch.setattr("cdfsl_bench.sweep.running.worker.name_process", str)
    order = Order(workdir, Share(1, 0), {}, Resources(), [], pickle.dumps((None, None)))
    worker = object.__new__(Worker)
    worker.config = {ORDER: order, "name": "broken", "task": "evaluate", "sweep": "sweep"}
    worker.setup(dict(worker.config))
    assert ORDER not in worker.config
    worker.tasks = object.__new__(tasks.Tasks)
    worker.tasks.device = torch.device("meta" if spoiled else "cpu")  # Nothing can be read back from `meta`.
    with pytest.raises(TypeError if spoiled else JobError, match="NoneType"):
        while True:
            worker.step()


SLOW_RAY = """
import json, os, pathlib, sys

if "--block" in sys.orig_argv:
    pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(dict(os.environ)))
    print("The current node timed out during startup.", flush=True)
    os._exit(1)
"""


def test_a_ray_that_times_out_is_a_plain_message_and_keeps_the_user_site(workdir, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SLOW_RAY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CDFSL_DB", "postgresql://me:secret@localhost/db")
    before = dict(os.environ)
    with (
        pytest.raises(WorkError, match=r"did not start \(The current node timed out during.*run this again"),
        Cluster(workdir.root) as cluster,
    ):
        cluster.join("title")
    seen = json.loads((tmp_path / "sitecustomize.json").read_text())
    assert seen["PYTHONUSERBASE"] == site.getuserbase() and seen["HOME"] != str(Path.home())
    assert not Path(seen["HOME"]).exists() and "CDFSL_DB" not in seen
    assert {name: os.environ.get(name) for name in ("HOME", "RAY_AUTH_MODE")} == {
        name: before.get(name) for name in ("HOME", "RAY_AUTH_MODE")
    }


def test_leaving_a_private_home_ends_its_orphans_and_renamed_children_and_nothing_else():
    # The first sleep loses its parent, and the second its environment, as a process with a new title does.
    script = "(sleep 60 & echo $!); env -i sleep 60 & echo $!; exec sleep 60"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with private_home() as home:
            shell = subprocess.Popen(
                ["sh", "-c", script], env=os.environ | environment_of(home), stdout=subprocess.PIPE
            )
            started = [psutil.Process(int(shell.stdout.readline())) for _ in range(2)]
        assert shell.communicate(timeout=5) and shell.returncode == -9
        assert running(started) == [] and bystander.poll() is None


def test_a_mistake_in_the_plan_ends_the_ray_that_was_starting(cli, tmp_path, tiny_model):
    before = set(psutil.Process().children(recursive=True))
    status, _, err = cli("sweep", write_sweep(tmp_path, tiny_model, targets=["no-such-folder"]))
    assert status == 2 and "no-such-folder" in err
    assert running(set(psutil.Process().children(recursive=True)) - before) == []

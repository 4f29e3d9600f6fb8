"""Nodes on machines that are shared, allotted by SLURM, or started by KubeRay."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cdfsl_bench.sweep.running import cluster
from tests.servers import COMMAND, Cluster, clean_environment, free_port, listens, wait_for

JOB = """
import os, sys; from pathlib import Path
from cdfsl_bench.sweep.running.cluster import Cluster
from huggingface_hub import constants
print("home:", Path.home(), constants.HF_HOME)
with Cluster(Path(sys.argv[1])) as joined:
    joined.join("submitted")
    import ray
    print("CPUs:", ray.cluster_resources()["CPU"])
"""


def submit(dashboard, folder, **token):
    """A job whose work folder holds the token of some earlier cluster."""
    folder.mkdir()
    (folder / "ray-token").write_text("stale")
    (folder / "job.py").write_text(JOB)
    environment = clean_environment(RAY_AUTH_MODE="token", **cluster.QUIET, **cluster.LOOPBACK_ONLY, **token)
    command = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--address", dashboard, "--"]
    command += [sys.executable, folder / "job.py", folder]
    job = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def test_a_submitted_job_has_the_users_home_the_pods_token_and_the_allotted_cpus(tmp_path):
    token, home = {"RAY_AUTH_TOKEN": "a" * 64}, tmp_path / "home"
    home.mkdir()
    with Cluster(tmp_path / "work") as nodes:
        nodes.add(HOME=str(home), SLURM_CPUS_ON_NODE="1", **token)
        out = submit(nodes.dashboard, tmp_path / "job", **token)
    assert f"home: {home} {os.environ.get('HF_HOME', home / '.cache/huggingface')}" in out
    assert "CPUs: 1.0" in out and not (home / "ray_bootstrap_config.yaml").exists()


def test_a_submitted_job_is_not_given_a_token_from_the_work_folder(tmp_path, monkeypatch):
    (tmp_path / "ray-token").write_text("stale")
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert "RAY_AUTH_TOKEN_PATH" in cluster._settings(tmp_path, "head:6379")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "RAY_AUTH_TOKEN_PATH" not in cluster._settings(tmp_path, "head:6379")


@pytest.mark.long
def test_two_heads_that_start_at_once_share_a_machine(tmp_path):
    files = [tmp_path / f"head-{job}" for job in range(2)]
    with Cluster(tmp_path / "work") as heads:
        for file in files:
            command = [
                *COMMAND,
                "node",
                "--loopback",
                "--address-file",
                file,
                "--workdir",
                f"{file}-work",
                "--",
            ]
            command += ["--object-store-memory", "100000000", "--num-cpus", "0"]
            heads.nodes.append(subprocess.Popen(command, env=clean_environment()))
        wait_for(lambda: all(map(Path.exists, files)) or any(node.poll() is not None for node in heads.nodes))
        ports = {int(file.read_text().rpartition(":")[2]) for file in files}
        assert len(ports) == 2 and all(map(listens, ports))
        assert [node.poll() for node in heads.nodes] == [None, None]


def test_a_port_is_kept_unless_it_is_taken():
    port = free_port()
    assert cluster.free_ports([port], loopback=True) == [port]
    with socket.create_server(("127.0.0.1", port)):
        assert cluster.free_ports([port], loopback=True) != [port]


@pytest.mark.parametrize(("free", "visible"), [("5,7", "5,7"), ("4,5,7", "4,5,7"), ("", "4,5,7")])
def test_ray_is_given_only_the_free_gpus(free, visible, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    monkeypatch.setattr(cluster, "LIST_FREE_GPUS", f"print({free!r})")
    assert (os.environ | cluster._free_gpus_only())["CUDA_VISIBLE_DEVICES"] == visible
    assert bool(capsys.readouterr().err) == (free == "5,7")


def test_the_list_of_free_gpus_can_be_made():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.check_output([sys.executable, "-c", cluster.LIST_FREE_GPUS], env=environment) == b"\n"


def test_no_two_parts_of_a_node_get_the_same_port():
    # Ports that were let go one by one would repeat several times among so many.
    assert len(set(cluster.free_ports([0] * 500, loopback=True))) == 500

"""A SLURM cluster of one node on loopback, in a folder of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.servers import free_port, kill_tree, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


@contextmanager
def running_slurm(environment):
    """Yields the environment in which SLURM's commands find it."""
    if os.geteuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("it needs root, and Debian's munge, slurmctld, slurmd and slurm-client")
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ExitStack() as stack:
        folder = Path(name)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, ports=[free_port(), free_port()])
        )
        environment = environment | {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*words):
            daemon = stack.enter_context(subprocess.Popen(words, env=environment))
            stack.callback(kill_tree, daemon.pid)

        files = [
            f"--{each}={folder}/munge.{each.removesuffix('-file')}"
            for each in ("socket", "key-file", "pid-file", "seed-file")
        ]
        start("munged", "--foreground", "--force", *files)
        wait_for((folder / "munge.socket").exists, 20)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_for(
            lambda: b"idle" in subprocess.run(["sinfo"], env=environment, capture_output=True).stdout, 60
        )
        stack.callback(subprocess.run, ["scancel", "--full", "--signal=KILL", "--user=root"], env=environment)
        yield environment

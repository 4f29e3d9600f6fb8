"""Real servers on loopback: PostgreSQL and Ray nodes. Each is ended by its own process id."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

PASSWORD = "pw-5f2c91d7e0"
COMMAND = [sys.executable, "-m", "cdfsl_bench"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clean_environment(**extra):
    """Without the settings of whoever runs the tests."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("CDFSL_", "RAY_"))
    } | extra


def running(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Postgres:
    def __init__(self, folder):
        found = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))]
        if not any(found):
            pytest.skip("PostgreSQL is not installed")
        self.programs = Path(next(filter(None, found))).resolve().parent
        self.folder, self.port = Path(folder), free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(folder, self.user)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "cdfsl",
            "-E",
            "UTF8",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "--no-sync",
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder}"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "cdfsl", name)
        return f"postgresql://cdfsl:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        environment = os.environ | {"PGPASSWORD": PASSWORD}
        subprocess.run(
            [self.programs / program, *arguments],
            cwd=self.folder,
            user=self.user,
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


class Cluster:
    """`cdfsl-bench node` processes that share a work folder."""

    def __init__(self, workdir):
        self.workdir, self.nodes = Path(workdir), []
        self.port, self.dashboard_port = free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{self.port}", f"http://127.0.0.1:{self.dashboard_port}"

    def add(self, *options, command=None, cwd=None, **environment):
        """The first node is the head. `command` replaces what comes before Ray's own options."""
        head = not self.nodes
        command = command or ["node", *([] if head else ["--address", self.address]), "--"]
        own = (
            [
                "--port",
                self.port,
                "--dashboard-port",
                self.dashboard_port,
                "--ray-client-server-port",
                free_port(),
            ]
            if head
            else []
        )
        own += ["--object-store-memory", 100_000_000, "--dashboard-agent-listen-port", free_port(), *options]
        log = self.workdir.parent / f"node-{len(self.nodes)}.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*COMMAND, command[0], "--loopback", *command[1:], *map(str, own)],
                cwd=cwd,
                stdout=output,
                stderr=output,
                env=clean_environment(CDFSL_WORKDIR=str(self.workdir), **environment),
            )
        self.nodes.append(node)
        wait_for(lambda: node.poll() is not None or "will now block" in log.read_text())
        assert node.poll() is None, log.read_text()
        return node

    def get(self, url):
        token = (self.workdir / "ray-token").read_text()
        answer = httpx.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False)
        return answer.raise_for_status()

    def ask(self, route):
        return self.get(self.dashboard + route).json()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for node in reversed(self.nodes):
            if node.poll() is None:
                children = psutil.Process(node.pid).children(recursive=True)
                node.terminate()
                with suppress(subprocess.TimeoutExpired):
                    node.wait(10)
                for process in [node, *children]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            node.wait()

"""The one place where Ray is started or joined.

A stock head node asks cloud metadata addresses who it is, even with usage statistics off, and listens on
the machine's outside address. Started from here it never asks, and a private one stays on loopback.

Every private name of Ray's that we use is in this file. They are why pyproject.toml allows one minor version.
"""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from filelock import FileLock, Timeout

from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.sweep.running.home import (
    PRIVATE_HOME,
    end_processes,
    environment_of,
    in_real_home,
    private_home,
)

# The longest wait for another sweep's Ray to start.
START_SECONDS = 120
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
SILENT: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}
LOOPBACK_ONLY: dict[str, str] = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray's fixed ports, which two clusters on one machine cannot both have.
NODE_PORTS = {"--dashboard-agent-listen-port": 52365}
HEAD_PORTS = NODE_PORTS | {"--port": 6379, "--dashboard-port": 8265, "--ray-client-server-port": 10001}
LIST_FREE_GPUS = "from cdfsl_bench.encoder.devices import free_gpus; print(*free_gpus(), sep=',')"


def token_file(folder: Path) -> Path:
    """The file that RAY_AUTH_TOKEN_PATH names, or else one in `folder`. A missing one is made."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or folder.resolve() / "ray-token")
    if not (path.exists() and path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


class Cluster(ExitStack):
    """The cluster at `address`, or else a private one, which leaving this ends.

    A private head node has a process of its own, so that it starts while the driver does other work.
    """

    def __init__(self, workdir: Path, address: str | None = None) -> None:
        super().__init__()
        self.address = address or (os.environ.get("RAY_ADDRESS") if _is_submitted() else None)
        self._workdir = workdir
        self._head: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        """Start a private cluster, unless that is done, and do not wait for it."""
        if self.address or self._head:
            return
        self._home = self.enter_context(private_home())
        changes = _settings(self._workdir, None) | LOOPBACK_ONLY | environment_of(self._home)
        with (self._home / "head.log").open("wb") as log:
            self._head = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env={name: value for name, value in os.environ.items() if name != "CDFSL_DB"} | changes,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the driver.
            )
        self.enter_context(self._head)
        self.callback(end_processes, self._home)

    def join(self, title: str) -> str | None:
        """Connect this process. Returns the dashboard's URL."""
        self.prepare()
        return self.enter_context(_connect(title, self._workdir, self.address, self._wait_for_head))

    def _wait_for_head(self) -> str:
        assert self._head is not None
        while not (self._home / "address").exists():
            if self._head.poll() is not None:
                lines = (self._home / "head.log").read_text(errors="replace").splitlines()
                raise _no_start(lines[-1] if lines else f"exit status {self._head.returncode}")
            time.sleep(0.05)
        print((self._home / "notes").read_text(), end="", file=sys.stderr)
        return (self._home / "address").read_text()


@contextmanager
def _connect(
    title: str, workdir: Path, address: str | None, private_address: Callable[[], str]
) -> Iterator[str | None]:
    local = address is None or address.startswith(("127.", "localhost:"))
    with ExitStack() as stack:
        settings = _settings(workdir, address) | (LOOPBACK_ONLY if local else {})
        stack.enter_context(_environment(settings))
        import ray
        from ray._private import ray_constants, utils, worker
        from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
        from ray.exceptions import RayError

        if ray.is_initialized():
            raise InputError(
                "this process is connected to Ray already. Call ray.shutdown(), and pass the cluster's address."
            )
        # Ray reads these when it is imported, which may have been long ago.
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = not local, False
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()
        # Ray names the job after the command line, which may hold the database's password.
        stack.enter_context(patch.object(utils, "get_entrypoint_name", lambda: title))
        # It would print a page about every dead worker or node to stdout, among the results.
        stack.enter_context(patch.object(worker, "print_to_stdstream", lambda *args, **options: None))
        stack.callback(ray.shutdown)
        with sigterm_interrupts():  # Which also puts back the handler that Ray replaces.
            found = address or private_address()
            try:
                context = ray.init(found, namespace=title, **SILENT)
            except (ConnectionError, ValueError, RuntimeError, RayError) as error:
                if address is None:
                    raise _no_start(str(error)) from None
                raise InputError(
                    f"cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]}\n"
                    "Run this on one of its nodes, with RAY_AUTH_TOKEN_PATH naming the cluster's token file."
                ) from None
        yield f"http://{context.dashboard_url}" if context.dashboard_url else None


def _no_start(cause: str) -> WorkError:
    return WorkError(
        f"Ray did not start ({' '.join(cause.split()):.200}). The machine may be too busy or short of memory. "
        "Nothing is lost: run this again."
    )


def _host_private_cluster() -> None:
    """The head's process. Its input closes when the driver ends, however that happens."""
    home = Path.home()
    if os.environ.get(PRIVATE_HOME) != str(home):
        sys.exit("Only a sweep starts this. To start a node, use `cdfsl-bench node`.")
    import ray
    from ray._private import parameter

    # Ray's log monitor only forwards workers' output to drivers, and ours takes none.
    settings: Callable[..., Any] = parameter.RayParams
    patch.object(parameter, "RayParams", partial(settings, include_log_monitor=False)).start()
    _give_workers_the_real_home()
    (home / "notes").write_text(_leave_out_busy_gpus())
    # One start at a time: Ray gives its node 30 seconds, which two starts on a busy machine can overrun.
    turn = FileLock(home.parent / f"cdfsl-start-{os.getuid()}.lock")
    with suppress(Timeout, PermissionError):
        turn.acquire(timeout=START_SECONDS)
    try:
        ray.init(
            "local", _temp_dir=str(home), num_cpus=usable_cpus(), object_store_memory=512 * 2**20, **SILENT
        )
    except Exception as error:  # A node that times out raises Exception itself.
        sys.exit(" ".join(str(error).split()))
    turn.release()
    (home / "address.new").write_text(ray.get_runtime_context().gcs_address)
    (home / "address.new").rename(home / "address")
    sys.stdin.read()
    end_processes(home)
    os._exit(0)  # Ray's own ending would wait for those.


def _give_workers_the_real_home() -> None:
    """Only the dashboard's process needs the private HOME. Workers and submitted jobs inherit the raylet's."""
    from ray._private import services

    patch.object(services, "start_raylet", in_real_home()(services.start_raylet)).start()


def _leave_out_busy_gpus() -> str:
    """Ray would hand out a GPU that is full, or held exclusively, as readily as a free one. Returns a note."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus

    visible = Gpus.get_current_process_visible_accelerator_ids()
    count = Gpus.get_current_node_num_accelerators() if visible is None else len(visible)
    if count < 2:
        return ""
    # In a process that ends, and takes its hold on the GPUs with it.
    listed = subprocess.run([sys.executable, "-P", "-c", LIST_FREE_GPUS], capture_output=True, text=True)
    free = listed.stdout.strip().rpartition("\n")[2]
    if not free or len(free.split(",")) >= count:
        return ""
    os.environ["CUDA_VISIBLE_DEVICES"] = free
    return f"note: some GPUs are full, or held by another process. Ray gets only the free ones: {free}.\n"


def name_process(title: str) -> None:
    """What the Ray dashboard shows for this worker until its task ends."""
    from ray._raylet import setproctitle  # type: ignore[attr-defined]

    setproctitle(f"ray::{title}")


def tune_on_ready_workers() -> AbstractContextManager[object]:
    """Tune gives its actors a runtime environment, and so cannot use the workers that Ray has ready."""
    from ray.tune.execution import class_cache

    return patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=set())


def usable_cpus() -> int:
    """Within this process's affinity and its SLURM allocation, both of which Ray's own count ignores."""
    from joblib import cpu_count

    # Not every site binds a job to its cores.
    allotted = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK")
    return min(cpu_count(), int(allotted)) if allotted else cpu_count()


def run_node(
    workdir: Path,
    address: str | None,
    options: Sequence[str],
    *,
    loopback: bool,
    address_file: Path | None = None,
) -> None:
    """Turn this process into `ray start --block`, which ends on SIGTERM or Ctrl-C."""
    os.environ.update(_settings(workdir, address) | (LOOPBACK_ONLY if loopback else {}))
    from ray._private import ray_constants, utils
    from ray.scripts import scripts

    if loopback and address:
        # The command takes Ray's loopback setting to mean one node, though any number can share a machine.
        scripts.ray_constants = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})  # type: ignore[assignment]
    print(_leave_out_busy_gpus(), end="", file=sys.stderr)
    with private_home() as home, ExitStack() as stack:
        if not address:
            os.environ.update(environment_of(home))
            _give_workers_the_real_home()
        if address_file:
            address_file.unlink(missing_ok=True)
            stack.callback(address_file.unlink, missing_ok=True)
            # Ray calls this once the node is up.
            record = utils.write_ray_address
            patch.object(utils, "write_ray_address", partial(_publish, address_file, record)).start()
        words = ["--address", address] if address else ["--head", "--temp-dir", str(home)]
        for option, usual in (NODE_PORTS if address else HEAD_PORTS).items():
            # Heads that start at the same moment would both find the usual port free.
            words += [option, str(_free_port(0 if address_file else usual, loopback=loopback))]
        scripts.cli.main(
            ["start", "--block", *words, "--num-cpus", str(usable_cpus()), *options], prog_name="ray"
        )


def _publish(file: Path, record: Callable[..., None], address: str, folder: str | None) -> None:
    record(address, folder)
    new = file.with_name(f"{file.name}.new")
    new.parent.mkdir(parents=True, exist_ok=True)
    new.write_text(address)
    new.rename(file)


def _free_port(wanted: int, *, loopback: bool) -> int:
    """Another, if that one is taken or is 0."""
    host = "127.0.0.1" if loopback else ""
    with socket.socket() as probe:
        # A port that a stopped node has just left is free.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, wanted))
        except OSError:
            probe.bind((host, 0))
        return probe.getsockname()[1]


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """A scheduler's SIGTERM stops the block as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _is_submitted() -> bool:
    """Whether `ray job submit` or a RayJob started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def _settings(workdir: Path, address: str | None) -> dict[str, str]:
    settings = QUIET | {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    # A submitted job has its cluster's token already, whatever an earlier run left in the work folder.
    if "RAY_AUTH_TOKEN" in os.environ or (address and _is_submitted()):
        return settings
    # Someone else's cluster keeps its token where Ray looks by default.
    if address is None or (workdir / "ray-token").exists():
        settings["RAY_AUTH_TOKEN_PATH"] = str(token_file(workdir))
    return settings


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)


if __name__ == "__main__":
    _host_private_cluster()

"""The one place where Ray is started or joined.

A stock head node asks cloud metadata addresses who it is, even with usage statistics off, and listens on
the machine's outside address. Started from here it never asks, and a private one stays on loopback.

Nodes are children that run `ray start`. The few private names of Ray's that we use are in this file, and are why
pyproject.toml allows one minor version.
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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cdfsl_bench.cache import atomic
from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.sweep.running.home import end_processes, environment_of, private_home

# The longest wait for another sweep's Ray to start.
START_SECONDS = 120
STOP_SECONDS = 8
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # A head would report to Ray's makers that they are off.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
DRIVER = {
    # Ray would print a page about every dead worker or node to stdout, among the results.
    "RAY_DEDUP_LOGS_SKIP_REGEX": ".*",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # A plug-in's relative paths keep their meaning.
    "RAY_AIR_NEW_OUTPUT": "0",  # It prints a table to stdout even at `verbose=0`.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",  # Nothing is ever restored from Tune's snapshots.
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}
# Tune's workers cannot be those that Ray starts in advance.
PRIVATE = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
PRIVATE_OPTIONS = (
    *("--object-store-memory", str(512 * 2**20), "--include-log-monitor", "false", "--no-monitor"),
    *("--min-worker-port", "0", "--max-worker-port", "0"),
)
LOOPBACK_ONLY: dict[str, str] = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray's fixed ports, which two clusters on one machine cannot both have.
NODE_PORTS = {"--dashboard-agent-listen-port": 52365}
HEAD_PORTS = NODE_PORTS | {"--port": 6379, "--dashboard-port": 8265, "--ray-client-server-port": 10001}
RAY = "from ray.scripts import scripts; {}scripts.main()"
# `ray start` takes the loopback setting to mean one node, though any number can share a machine.
ALLOW_JOINING = (
    "import types; "
    "scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {'ENABLE_RAY_CLUSTER': True}); "
)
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

    Enter it before any thread starts: it sets the environment, which is not safe while another thread reads it.
    """

    def __init__(self, workdir: Path, address: str | None = None) -> None:
        super().__init__()
        self.address = address or (os.environ.get("RAY_ADDRESS") if _is_submitted() else None)
        self._workdir = workdir
        self._is_local = self.address is None or self.address.startswith(("127.", "localhost:"))
        self._head: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Cluster":
        settings = _settings(self._workdir, self.address) | DRIVER | (LOOPBACK_ONLY if self._is_local else {})
        self.enter_context(_environment(settings))
        return self

    def prepare(self) -> None:
        """Start a private cluster, unless that is done, and do not wait for it."""
        if self.address or self._head:
            return
        self._home = self.enter_context(private_home())
        with (self._home / "head.log").open("wb") as log:
            self._head = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._home],
                env={name: value for name, value in os.environ.items() if name != "CDFSL_DB"} | PRIVATE,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the driver.
            )
        self.enter_context(self._head)
        self.callback(end_processes, self._home)
        self.callback(self._head.kill)

    def join(self, title: str) -> str | None:
        """Connect this process. Returns the dashboard's URL."""
        self.prepare()
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader, Config, getproctitle, setproctitle  # type: ignore[attr-defined]
        from ray.exceptions import RayError

        if ray.is_initialized():
            raise InputError(
                "this process is connected to Ray already. Call ray.shutdown(), and pass the cluster's address."
            )
        # Ray reads these when it is imported, which may have been long ago.
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = (
            not self._is_local,
            False,
        )
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()
        address = self.address or self._wait_for_head()
        # Ray names the job after the command line, which may hold the database's password.
        self.callback(setproctitle, getproctitle())
        setproctitle(title)
        self.callback(ray.shutdown)
        try:
            with sigterm_interrupts():  # Which also puts back the handler that Ray replaces.
                context = ray.init(
                    address, namespace=title, log_to_driver=False, logging_level=logging.CRITICAL
                )
        except (ConnectionError, ValueError, RuntimeError, RayError) as error:
            if self.address is None:
                raise _no_start(str(error)) from None
            raise InputError(
                f"cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]}\n"
                "Run this on one of its nodes, with RAY_AUTH_TOKEN_PATH naming the cluster's token file."
            ) from None
        return f"http://{context.dashboard_url}" if context.dashboard_url else None

    def _wait_for_head(self) -> str:
        assert self._head is not None
        address = _wait_for_address(self._home, self._head)
        lines = (self._home / "head.log").read_text(errors="replace").strip().splitlines()
        if address is None:
            raise _no_start(lines[-1] if lines else f"exit status {self._head.returncode}")
        sys.stderr.writelines(f"{line}\n" for line in lines if line.startswith("note: "))
        return address


def _no_start(cause: str) -> WorkError:
    return WorkError(
        f"Ray did not start ({' '.join(cause.split()):.200}). The machine may be too busy or short of memory. "
        "Nothing is lost: run this again."
    )


def _host_private_cluster(home: Path) -> None:
    """A process between the driver and its head node. Its input closes when the driver ends, however that happens."""
    # One start at a time: Ray gives its node 30 seconds, which two starts on a busy machine can overrun.
    turn = FileLock(home.parent / f"cdfsl-start-{os.getuid()}.lock")
    with suppress(Timeout, PermissionError):
        turn.acquire(timeout=START_SECONDS)
    threading.Thread(target=_end_with_the_driver, args=[home], daemon=True).start()
    node = _start_node(home, None, PRIVATE_OPTIONS, {}, loopback=True, usual_ports=False)
    _wait_for_address(home, node)
    turn.release()
    status = node.wait()
    end_processes(home)
    sys.exit(status)


def _end_with_the_driver(home: Path) -> None:
    sys.stdin.read()
    end_processes(home)
    os._exit(0)


def run_node(
    workdir: Path,
    address: str | None,
    options: Sequence[str],
    *,
    loopback: bool,
    address_file: Path | None = None,
) -> int:
    """Until Ray ends, which SIGTERM or Ctrl-C makes it do. Returns its exit status."""
    with private_home() as home, ExitStack() as stack, sigterm_interrupts():
        if address_file:
            address_file.unlink(missing_ok=True)
            stack.callback(address_file.unlink, missing_ok=True)
        # Heads that start at the same moment would both find the usual ports free.
        settings, usual_ports = _settings(workdir, address), not address_file
        node = _start_node(home, address, options, settings, loopback=loopback, usual_ports=usual_ports)
        try:
            if address_file and (found := address or _wait_for_address(home, node)):
                with atomic(address_file) as scratch:
                    scratch.write_text(found)
            return node.wait()
        except KeyboardInterrupt:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(STOP_SECONDS)
            return 0


def _start_node(
    home: Path,
    address: str | None,
    options: Sequence[str],
    settings: dict[str, str],
    *,
    loopback: bool,
    usual_ports: bool,
) -> subprocess.Popen[bytes]:
    """Only a head asks metadata addresses, but each node gets the private HOME, which also marks its processes."""
    words = ["--address", address] if address else ["--head", "--temp-dir", str(home)]
    wanted = NODE_PORTS if address else HEAD_PORTS
    ports = free_ports([usual if usual_ports else 0 for usual in wanted.values()], loopback=loopback)
    words += [word for option, port in zip(wanted, ports, strict=True) for word in (option, str(port))]
    program = RAY.format(ALLOW_JOINING if loopback and address else "")
    words += ["--num-cpus", str(usable_cpus()), *options]
    environment = dict(os.environ) | QUIET | settings | _free_gpus_only() | environment_of(home)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, "start", "--block", *words],
        env=environment | LOOPBACK_ONLY if loopback else environment,
        stdin=subprocess.DEVNULL,
    )


def _wait_for_address(home: Path, process: subprocess.Popen[bytes]) -> str | None:
    """Ray writes it when the head is up. None if the process ends first."""
    file = home / "ray_current_cluster"
    while not (file.exists() and file.stat().st_size):
        if process.poll() is not None:
            return None
        time.sleep(0.05)
    return file.read_text()


def _free_gpus_only() -> dict[str, str]:
    """Ray would hand out a GPU that is full, or held exclusively, as readily as a free one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(list(Path("/dev").glob("nvidia[0-9]*")) if visible is None else visible.split(","))
    if count < 2:
        return {}
    # In a process that ends, and takes its hold on the GPUs with it.
    listed = subprocess.run([sys.executable, "-P", "-c", LIST_FREE_GPUS], capture_output=True, text=True)
    free = listed.stdout.strip().rpartition("\n")[2]
    if not free or len(free.split(",")) >= count:
        return {}
    print(
        f"note: some GPUs are full, or held by another process. Ray gets only these: {free}.", file=sys.stderr
    )
    return {"CUDA_VISIBLE_DEVICES": free}


def name_process(title: str) -> None:
    """What the Ray dashboard shows for this worker until its task ends."""
    from ray._raylet import setproctitle  # type: ignore[attr-defined]

    setproctitle(f"ray::{title}")


def usable_cpus() -> int:
    """Within this process's affinity and its SLURM allocation, both of which Ray's own count ignores."""
    from joblib import cpu_count

    # Not every site binds a job to its cores.
    allotted = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK")
    return min(cpu_count(), int(allotted)) if allotted else cpu_count()


def free_ports(wanted: Sequence[int], *, loopback: bool) -> list[int]:
    """Another for each that is taken or is 0. All are held until the last is found, so no two are the same."""
    host = "127.0.0.1" if loopback else ""
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in wanted]
        for probe, port in zip(probes, wanted, strict=True):
            # A port that a stopped node has just left is free.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except OSError:
                probe.bind((host, 0))
        return [probe.getsockname()[1] for probe in probes]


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
    _host_private_cluster(Path(sys.argv[1]))

"""The one place where Ray is started or joined.

A stock head node asks cloud metadata addresses who it is, even with usage statistics off, and listens on
the machine's outside address. Started from here it never asks, and a private one stays on loopback.

Every private name of Ray's that we use is in this file. They are why pyproject.toml allows one minor version.
"""

import logging
import os
import secrets
import shutil
import signal
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from filelock import FileLock, Timeout

from cdfsl_bench.records.errors import InputError, WorkError, is_disk_full

# The longest wait for another sweep's Ray to start.
START_SECONDS = 120
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
LOOPBACK_ONLY: dict[str, str] = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def token_file(folder: Path) -> Path:
    """The file that RAY_AUTH_TOKEN_PATH names, or else one in `folder`. A missing one is made."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or folder.resolve() / "ray-token")
    if not (path.exists() and path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


def cluster_address(address: str | None) -> str | None:
    """The cluster to join: the one asked for, or the one that `ray job submit` started this process on."""
    return address or (os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None)


@contextmanager
def connect(title: str, workdir: Path, address: str | None = None) -> Iterator[str | None]:
    """Join the cluster at `address`, or run a private one until the block ends. Yields its dashboard's URL."""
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
        common: dict[str, Any] = {
            "log_to_driver": False,
            "logging_level": logging.CRITICAL,
            "namespace": title,
        }
        home = stack.enter_context(_private_home())
        stack.callback(ray.shutdown, wait_for_processes=True)
        with sigterm_interrupts():  # Which also puts back the handler that Ray replaces.
            if address is None:
                context = _start_private(home, common)
            else:
                try:
                    context = ray.init(address, **common)
                except (ConnectionError, ValueError, RuntimeError, RayError) as error:
                    raise InputError(
                        f"cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]}\n"
                        "Run this on one of its nodes, with RAY_AUTH_TOKEN_PATH naming the cluster's token file."
                    ) from None
        yield f"http://{context.dashboard_url}" if context.dashboard_url else None


def _start_private(home: Path, options: Mapping[str, Any]) -> Any:
    import ray

    # One start at a time: Ray gives its node 30 seconds, which two starts on a busy machine can overrun.
    turn = FileLock(home.parent / f"cdfsl-start-{os.getuid()}.lock")
    with suppress(Timeout, PermissionError):
        turn.acquire(timeout=START_SECONDS)
    workers = {"env_vars": {"HOME": str(Path.home())}}
    try:
        with _environment(_in_home(home) | {"CDFSL_DB": None}):
            return ray.init(
                "local",
                _temp_dir=str(home),
                runtime_env=workers,
                num_cpus=usable_cpus(),
                object_store_memory=512 * 2**20,
                **options,
            )
    except Exception as error:  # A node that times out raises Exception itself.
        if is_disk_full(error):
            raise
        raise WorkError(
            f"Ray did not start ({' '.join(str(error).split()):.200}). The machine may be too busy or short of memory. "
            "Nothing is lost: run this again."
        ) from None
    finally:
        turn.release()


def usable_cpus() -> int:
    """Within this process's affinity, and so a SLURM allocation, which Ray's own count ignores."""
    from joblib import cpu_count

    return cpu_count()


def run_node(workdir: Path, address: str | None, options: Sequence[str], *, loopback: bool) -> None:
    """Turn this process into `ray start --block`, which ends on SIGTERM or Ctrl-C."""
    os.environ.update(_settings(workdir, address) | (LOOPBACK_ONLY if loopback else {}))
    # The head's workers inherit its private HOME, and should still find downloaded models.
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    from ray._private import ray_constants
    from ray.scripts import scripts

    if loopback and address:
        # The command takes Ray's loopback setting to mean one node, though any number can share a machine.
        scripts.ray_constants = SimpleNamespace(**vars(ray_constants) | {"ENABLE_RAY_CLUSTER": True})  # type: ignore[assignment]
    with _private_home() as home, _environment({} if address else _in_home(home)):
        role = ["--address", address] if address else ["--head", "--temp-dir", str(home)]
        scripts.cli.main(
            ["start", "--block", *role, "--num-cpus", str(usable_cpus()), *options], prog_name="ray"
        )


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


def _settings(workdir: Path, address: str | None) -> dict[str, str]:
    settings = QUIET | {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    # Someone else's cluster keeps its token where Ray looks by default.
    if "RAY_AUTH_TOKEN" not in os.environ and (address is None or (workdir / "ray-token").exists()):
        settings["RAY_AUTH_TOKEN_PATH"] = str(token_file(workdir))
    return settings


@contextmanager
def _private_home() -> Iterator[Path]:
    """A HOME for a head node. Ray sends no metadata request when it finds this file there."""
    # Short, because Ray's sockets go below it and their paths are limited to about 100 bytes.
    parent = Path("/tmp" if len(tempfile.gettempdir()) > 12 else tempfile.gettempdir())
    _clear_abandoned(parent)
    home = Path(tempfile.mkdtemp(prefix="cdfsl", dir=parent))
    try:
        with FileLock(home / "owner.lock"):
            (home / "owner").touch()
            (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _clear_abandoned(parent: Path) -> None:
    """A folder whose lock is free, after its owner took it, is that of a process that was killed."""
    for home in parent.glob("cdfsl????????"):
        with suppress(Timeout, OSError):
            if home.lstat().st_uid == os.getuid() and (home / "owner").exists():
                with FileLock(home / "owner.lock", timeout=0):
                    shutil.rmtree(home)


def _in_home(home: Path) -> dict[str, str | None]:
    """Packages that were installed with `pip install --user` stay where they are."""
    return {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)

"""The one place where Ray is started or joined.

A stock head node asks cloud metadata addresses who it is, even with usage statistics off, and listens on
the machine's outside address. Started from here it does neither.
"""

import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cdfsl_bench.records.errors import InputError

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune's snapshots are never restored: the store is the only truth.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def token_file(folder: Path) -> Path:
    """The file that RAY_AUTH_TOKEN_PATH names, or else one in `folder`. A missing one is made."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or folder.resolve() / "ray-token")
    if not (path.exists() and path.stat().st_size):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(32))
    return path


@contextmanager
def private_home() -> Iterator[Path]:
    """A HOME for a head node. Ray sends no metadata request when it finds this file there."""
    # Short, because Ray's sockets go below it and their paths are limited to about 100 bytes.
    home = Path(tempfile.mkdtemp(prefix="cdfsl", dir="/tmp" if len(tempfile.gettempdir()) > 12 else None))
    try:
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)


def cluster_address(address: str | None) -> str | None:
    """The cluster to join: the one asked for, or the one that `ray job submit` started this process on."""
    return address or (os.environ.get("RAY_ADDRESS") if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None)


@contextmanager
def connect(title: str, workdir: Path, address: str | None = None) -> Iterator[str | None]:
    """Join the cluster at `address`, or run a private one until the block ends. Yields its dashboard's URL."""
    os.environ.update(QUIET)
    if "RAY_AUTH_TOKEN" not in os.environ and (address is None or (workdir / "ray-token").exists()):
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file(workdir))
    if address is None:
        os.environ.update(LOOPBACK_ONLY)
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    import ray
    import ray.exceptions

    if ray.is_initialized():
        raise InputError("this process is connected to Ray already. Call ray.shutdown(), and pass the cluster's address.")
    # Ray names the job after the command line, which may hold the database's password.
    ray._raylet.setproctitle(title)
    common = {"log_to_driver": False, "logging_level": logging.CRITICAL, "namespace": title}
    with ExitStack() as stack:
        if address is None:
            home = stack.enter_context(private_home())
            stack.callback(ray.shutdown, wait_for_processes=True)
            workers = {"env_vars": {"HOME": str(Path.home())}}
            with _environment({"HOME": str(home), "CDFSL_DB": None}):
                context = ray.init("local", _temp_dir=str(home), runtime_env=workers, object_store_memory=512 * 2**20, **common)
        else:
            stack.callback(ray.shutdown)
            try:
                context = ray.init(address, **common)
            except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise InputError(
                    f"cannot join the Ray cluster at {address}: {str(error).splitlines()[0]}\n"
                    "Run this on one of its nodes, with RAY_AUTH_TOKEN_PATH naming the cluster's token file."
                ) from None
        yield f"http://{context.dashboard_url}" if context.dashboard_url else None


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

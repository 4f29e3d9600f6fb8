"""The private HOME of a head node. It holds Ray's files, and marks every process that Ray starts there."""

import os
import shutil
import site
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

PRIVATE_HOME = "CDFSL_PRIVATE_HOME"
# The longest wait for killed processes, one of which may be stuck on a disk.
KILL_SECONDS = 10


@contextmanager
def private_home() -> Iterator[Path]:
    """Ray sends no metadata request when it finds `ray_bootstrap_config.yaml` in its HOME."""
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
        end_processes(home)
        shutil.rmtree(home, ignore_errors=True)


def environment_of(home: Path) -> dict[str, str]:
    """Packages that were installed with `pip install --user` stay where they are."""
    # Importing the package puts the real one back.
    marks = {PRIVATE_HOME: str(home), "CDFSL_REAL_HOME": str(Path.home())}
    return marks | {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


def end_processes(home: Path) -> None:
    """Ray's own shutdown gives its node a second, and on a busy machine leaves that node's agents behind."""
    deadline, left = time.monotonic() + KILL_SECONDS, _processes_in(home)
    while left and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
        left = set(filter(_is_alive, left)) | _processes_in(home)


def _processes_in(home: Path) -> set[psutil.Process]:
    """Those that were started in this home, and their children, whose new titles may hide theirs."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(PRIVATE_HOME) == str(home):
                found |= {process, *process.children(recursive=True)}
    return found - {psutil.Process()}


def _is_alive(process: psutil.Process) -> bool:
    """A zombie has ended. In a container, nothing may ever collect it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _clear_abandoned(parent: Path) -> None:
    """A folder whose lock is free, after its owner took it, is that of a process that was killed."""
    for home in parent.glob("cdfsl????????"):
        with suppress(Timeout, OSError):
            if home.lstat().st_uid == os.getuid() and (home / "owner").exists():
                with FileLock(home / "owner.lock", timeout=0):
                    shutil.rmtree(home)

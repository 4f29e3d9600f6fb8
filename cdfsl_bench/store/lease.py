"""A lock that holds between hosts, and that a dead host does not keep.

`flock` is missing on some network disks, and on others it holds only within one host. A lease is a file that its
holder keeps touching. A dead process's is free at once on its own host, and elsewhere when it has run out.
"""

import os
from contextlib import suppress
from pathlib import Path

from filelock import SoftFileLease, Timeout

# All who share a store must agree on this.
LEASE_SECONDS = 60.0
TOUCH_SECONDS = 0.5


def lease(path: Path) -> SoftFileLease:
    return SoftFileLease(
        path,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=TOUCH_SECONDS,
        poll_interval=0.01,
        thread_local=False,
    )


def take_unless_alive(wanted: SoftFileLease) -> bool:
    """Waits only for a holder that shows no sign of life."""
    touched: set[int] = set()
    while len(touched) < 2:
        with suppress(Timeout):
            wanted.acquire(timeout=TOUCH_SECONDS / 2)
            return True
        # Opened, since a network disk may answer a bare `stat` from its cache.
        with suppress(FileNotFoundError), Path(wanted.lock_file).open("rb") as file:
            touched.add(os.fstat(file.fileno()).st_mtime_ns)
    return False

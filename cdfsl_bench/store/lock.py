"""One driver for each run of a sweep, by a lock that dies with its process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from sqlalchemy import Connection, exc, func, select

from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database

# The server would keep the lock of a host that died for about two hours. With these, it is a minute.
KEEPALIVES = {
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


@contextmanager
def driver_lock(database: Database, name: str, key: str) -> Iterator[Callable[[], None]]:
    """Yields a function to call now and then: it takes the lock again if the server was restarted."""
    database.check_writable()
    refusal = InputError(f'another driver is running the sweep "{name}". Wait for it to end, or stop it.')
    if database.engine.dialect.name != "postgresql":
        lock = FileLock(database.lock_folder / key_of(name, key), timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise refusal from None
        try:
            yield lambda: None
        finally:
            lock.release()
        return

    holder: Connection | None = None

    def hold() -> None:
        nonlocal holder
        try:
            if holder is None:
                holder = database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                holder.execute(
                    select(*(func.set_config(name, value, False) for name, value in KEEPALIVES.items()))
                )
            # A connection that has the lock is given it again.
            if not holder.scalar(select(func.pg_try_advisory_lock(seed_of(name, key)))):
                raise refusal
        except exc.DBAPIError:
            release()

    def release() -> None:
        nonlocal holder
        if holder is not None:
            holder.invalidate()  # Back in the pool, it would keep the lock.
            holder.close()
            holder = None

    try:
        hold()
        yield hold
    finally:
        release()

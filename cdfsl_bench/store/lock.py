"""One driver for each run of a sweep, by a lock that dies with its process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, exc, func, select

from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.lease import lease, take_unless_alive

# The server would keep the lock of a host that died for about two hours. With these, it is a minute.
KEEPALIVES = {
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "60000",
}


@contextmanager
def driver_lock(database: Database, name: str, key: str) -> Iterator[Callable[[], None]]:
    """Yields a function to call now and then: it fails if another driver has taken over."""
    database.check_writable()
    refusal = InputError(f'another driver is running the sweep "{name}". Wait for it to end, or stop it.')
    if database.engine.dialect.name != "postgresql":
        lock = lease(database.lock_folder / f"{key_of(name, key)}.lease")
        if not take_unless_alive(lock):
            raise refusal

        def check() -> None:
            """A driver that was suspended, or cut off from the disk, has let its lease run out."""
            if lock.compromise:
                lock.release()
                if not take_unless_alive(lock):
                    raise refusal

        try:
            yield check
        finally:
            lock.release()
        return

    holder: Connection | None = None

    def hold() -> None:
        """It takes the lock again if the server was restarted."""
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

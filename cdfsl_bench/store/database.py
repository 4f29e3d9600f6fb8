"""Opening a database, bringing it up to date, and riding out a server's restart."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import resources
from pathlib import Path
from typing import TypeVar

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, exc
from sqlalchemy.orm import Session

from cdfsl_bench.records.errors import InputError, WorkError
from cdfsl_bench.store.sqlite import SqliteFile, connect_read_only

SQLITE_FILE = "results.db"
VERSION_TABLE = "cdfsl_version"
READ_REVISION = f"SELECT version_num FROM {VERSION_TABLE}"
# The newest migration in db/versions. Knowing it spares every start the import of Alembic.
REVISION = "0005"
MIGRATION_LOCK = 0x636466736C
RECONNECT_SECONDS = 60

T = TypeVar("T")


class Database:
    """`url` is any SQLAlchemy URL; without one, a SQLite file in the work folder.

    `engine` is for reading. An older SQLite store is read through a migrated copy until its first write.
    """

    def __init__(self, workdir: Path, url: str | None = None) -> None:
        self.engine = self._writer = engine_for(
            url or URL.create("sqlite", database=str(workdir.resolve() / SQLITE_FILE))
        )
        # What another command needs to find this work folder. A database's URL may hold a password, so it is not said.
        self.flags = ["--workdir", str(workdir.resolve())]
        self._name = self.engine.url.set(query={}).render_as_string(hide_password=True)
        name = self.engine.url.database if self.engine.dialect.name == "sqlite" else None
        self._file = SqliteFile(Path(name)) if name and name != ":memory:" else None
        # Beside a SQLite file, so that drivers with different work folders still meet.
        self.lock_folder = self._file.lock_folder if self._file else workdir / "locks"
        self.lock_folder.parent.mkdir(parents=True, exist_ok=True)
        self.read_only = self._file is not None and self._file.read_only
        self._migrating, self._is_migrated = threading.Lock(), False
        try:
            if self._file:
                self.engine = _sqlite_engine(self._connect_reader, self.engine.url)
                self._writer = _sqlite_engine(self._file.connect_writer, self.engine.url)
            if self._file and self._file.path.is_file() and self._file.path.stat().st_size:
                self.engine.connect().close()
            else:
                with self._writing():
                    pass
        except (exc.DBAPIError, sqlite3.Error, PermissionError) as error:
            raise InputError(f"cannot open the database {self}: {cause_of(error)}") from None

    def __str__(self) -> str:
        """Without the password, which may also stand among the query's options."""
        return self._name

    def check_writable(self) -> None:
        if self.read_only:
            raise InputError(f"{self} is read-only, so nothing can be stored. Use another --workdir or --db.")

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    def write(self, change: Callable[[Session], T]) -> T:
        """Run `change` in one transaction. It runs again after a lost connection, so it must be repeatable."""
        self.check_writable()
        deadline = time.monotonic() + RECONNECT_SECONDS
        for attempt in range(1_000_000):
            try:
                with (
                    self._writing(),
                    Session(self._writer, expire_on_commit=False) as session,
                    session.begin(),
                ):
                    return change(session)
            except exc.IntegrityError:
                # Another driver stored the same row first; the next attempt finds it.
                if attempt >= 5:
                    raise
            except (exc.OperationalError, exc.InterfaceError, sqlite3.OperationalError) as error:
                full = "disk is full" in str(error) or "No space left" in str(error)
                if full or self.engine.dialect.name == "sqlite" or time.monotonic() > deadline:
                    raise WorkError(
                        f"cannot write to {self}: {cause_of(error)}. Mend that and run this again."
                    ) from None
                time.sleep(0.5)
        raise AssertionError

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._file.writing() if self._file else nullcontext():
            if not self._is_migrated:
                self._migrate(self._writer)
                self._is_migrated = True
            yield

    def _connect_reader(self) -> sqlite3.Connection:
        assert self._file is not None
        connection = self._file.connect_reader()
        with suppress(sqlite3.OperationalError):  # No tables yet.
            if connection.cursor().execute(READ_REVISION).fetchall() == [(REVISION,)]:
                return connection
        connection.close()
        with self._migrating:
            copy = self._file.copy()
            self._migrate(_sqlite_engine(SqliteFile(copy).connect_writer, self.engine.url))
            return connect_read_only(copy)

    def _migrate(self, engine: Engine) -> None:
        with engine.connect() as connection:
            if self._revision(connection) == REVISION:
                return
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(resources.files("cdfsl_bench.db")).replace("%", "%%"))
        with engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            elif connection.dialect.name == "sqlite":
                # Python's driver opens no transaction for CREATE TABLE, and a kill would leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            self._revision(connection)
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            connection.commit()

    def _revision(self, connection: Connection) -> str | None:
        if not sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
            return None
        revision = connection.exec_driver_sql(READ_REVISION).scalar()
        if revision and revision > REVISION:
            raise InputError(
                f"{self} was written by a newer cdfsl-bench, and is left untouched. Upgrade to open it."
            )
        return revision


def _sqlite_engine(connect: Callable[[], sqlite3.Connection], url: URL) -> Engine:
    """It keeps no connection open: a network disk shows another host's writes only to a file opened anew."""
    return sqlalchemy.create_engine(url, creator=connect, poolclass=sqlalchemy.NullPool, hide_parameters=True)


def engine_for(address: str | URL) -> Engine:
    try:
        url = sqlalchemy.make_url(address)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if "@" in (url.host or ""):  # An unescaped @ in a password would put its tail into messages.
            raise ValueError
        return sqlalchemy.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except (exc.ArgumentError, ValueError):
        raise InputError(
            "--db is not a SQLAlchemy URL, such as sqlite:///results.db or postgresql://user:password@host/name. "
            "Percent-encode any @ or / in a password."
        ) from None
    except ImportError as error:
        raise InputError(
            f"this database needs the package {error.name}. For PostgreSQL, install cdfsl-bench's extra `postgres`."
        ) from None


def cause_of(error: Exception) -> str:
    return str(error.orig if isinstance(error, exc.DBAPIError) else error).strip().partition("\n")[0]

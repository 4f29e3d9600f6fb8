"""Opening a database, bringing it up to date, and riding out a server's restart."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, event, exc
from sqlalchemy.orm import Session

from cdfsl_bench.records.errors import InputError, WorkError

VERSION_TABLE = "cdfsl_version"
# The newest migration in db/versions. Knowing it spares every start the import of Alembic.
REVISION = "0003"
MIGRATION_LOCK = 0x636466736C
RECONNECT_SECONDS = 60

T = TypeVar("T")


class Database:
    """`url` is any SQLAlchemy URL; without one, a SQLite file in the work folder."""

    def __init__(self, workdir: Path, url: str | None = None) -> None:
        self.engine = _create_engine(
            url or URL.create("sqlite", database=str(workdir.resolve() / "results.db"))
        )
        file = self.engine.url.database if self.engine.dialect.name == "sqlite" else None
        # Beside a SQLite file, so that drivers with different work folders still meet.
        self.lock_folder = Path(f"{file}.locks") if file and file != ":memory:" else workdir / "locks"
        self.lock_folder.parent.mkdir(parents=True, exist_ok=True)
        self._name = self.engine.url.set(query={}).render_as_string(hide_password=True)
        self.read_only = bool(file) and _is_read_only(Path(str(file)))
        try:
            if self.read_only:
                self._open_read_only(Path(str(file)))
            self._migrate()
        except exc.DBAPIError as error:
            raise InputError(f"cannot open the database {self}: {_cause(error)}") from None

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
                with self.read() as session, session.begin():
                    return change(session)
            except exc.IntegrityError:
                # Another driver stored the same row first; the next attempt finds it.
                if attempt >= 5:
                    raise
            except (exc.OperationalError, exc.InterfaceError) as error:
                full = "disk is full" in str(error.orig) or "No space left" in str(error.orig)
                if full or self.engine.dialect.name == "sqlite" or time.monotonic() > deadline:
                    raise WorkError(
                        f"cannot write to {self}: {_cause(error)}. Mend that and run this again."
                    ) from None
                time.sleep(0.5)
        raise AssertionError

    def _open_read_only(self, file: Path) -> None:
        def connect() -> sqlite3.Connection:
            # SQLite would make a log to read beside. Where there is none, nobody is writing.
            mode = "mode=ro" if Path(f"{file}-wal").exists() else "immutable=1"
            return sqlite3.connect(f"{file.resolve().as_uri()}?{mode}", uri=True, check_same_thread=False)

        self.engine = sqlalchemy.create_engine("sqlite://", creator=connect, poolclass=sqlalchemy.NullPool)
        with self.engine.connect() as connection:
            if self._revision(connection) == REVISION:
                return
        # An older database is brought up to date in a copy.
        self._scratch = tempfile.TemporaryDirectory()
        self.lock_folder, copy = Path(self._scratch.name), Path(self._scratch.name, "results.db")
        with closing(connect()) as original, closing(sqlite3.connect(copy)) as target:
            original.backup(target)
        self.engine = _create_engine(URL.create("sqlite", database=str(copy)))

    def _migrate(self) -> None:
        with self.engine.connect() as connection:
            if self._revision(connection) == REVISION:
                return
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(resources.files("cdfsl_bench.db")).replace("%", "%%"))
        with FileLock(self.lock_folder / "migration"), self.engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            elif connection.dialect.name == "sqlite":
                # Write-ahead logging lets pages be read while a sweep writes.
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # Python's driver opens no transaction for CREATE TABLE, and a kill would leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            self._revision(connection)
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            connection.commit()

    def _revision(self, connection: Connection) -> str | None:
        if not sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
            return None
        revision = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
        if revision and revision > REVISION:
            raise InputError(
                f"{self} was written by a newer cdfsl-bench, and is left untouched. Upgrade to open it."
            )
        return revision


def _is_read_only(file: Path) -> bool:
    return file.is_file() and not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK))


def _create_engine(address: str | URL) -> Engine:
    try:
        url = sqlalchemy.make_url(address)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if "@" in (url.host or ""):  # An unescaped @ in a password would put its tail into messages.
            raise ValueError
        sqlite = url.get_backend_name() == "sqlite"
        engine = sqlalchemy.create_engine(
            url,
            pool_pre_ping=not sqlite,
            hide_parameters=True,
            connect_args={"timeout": 60} if sqlite else {},
        )
    except (exc.ArgumentError, ValueError):
        raise InputError(
            "--db is not a SQLAlchemy URL, such as sqlite:///results.db or postgresql://user:password@host/name. "
            "Percent-encode any @ or / in a password."
        ) from None
    except ImportError as error:
        raise InputError(
            f"this database needs the package {error.name}. For PostgreSQL, install cdfsl-bench's extra `postgres`."
        ) from None
    if sqlite:

        @event.listens_for(engine, "connect")
        def enforce_keys(connection: Any, _record: Any) -> None:
            connection.execute("PRAGMA foreign_keys=ON")

    return engine


def _cause(error: exc.DBAPIError) -> str:
    return str(error.orig).strip().partition("\n")[0]

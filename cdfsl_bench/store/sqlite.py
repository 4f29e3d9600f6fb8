"""A SQLite file that loses nothing when it is read from a host that shares no locks with its writer.

Such a reader takes a write-ahead log or a rollback journal for a dead writer's, applies it and deletes it. So there is
no log, and the writer opens the file through a hard link: SQLite names the journal after that link, where no other
program looks for one. Our own readers write nothing, and repeat a statement that a commit overlapped.
"""

import errno
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from cdfsl_bench.store.lease import lease

WAIT_SECONDS = 60
# A reader that gets no quiet moment in this time reads a copy, as it must after a writer died in a commit.
PATIENCE_SECONDS = 1.0
PAUSE_SECONDS = 0.002


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.lock_folder = Path(f"{self.path}.locks")
        self._link = Path(f"{self.path}-writer")
        self._journals = Path(f"{self._link}-journal"), Path(f"{self.path}-journal")
        self._log = Path(f"{self.path}-wal")
        self._copying = threading.Lock()
        self._copy: tuple[object, tempfile.TemporaryDirectory[str]] | None = None

    @property
    def read_only(self) -> bool:
        return self.path.is_file() and not all(
            os.access(each, os.W_OK) for each in (self.path, self.path.parent)
        )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. It calls `connect_writer`, and closes that connection, inside this block."""
        with lease(self.lock_folder / "writer.lease"):
            if not self.path.exists():
                self.path.touch(mode=0o644)
            if self._journals[1].exists() or self._uses_log():
                with closing(self._connect(self.path)) as connection:
                    # In this mode SQLite reads a write-ahead log without the locks of shared memory.
                    connection.execute("PRAGMA locking_mode=EXCLUSIVE")
                    connection.execute("PRAGMA journal_mode=DELETE")
            self._link.unlink(missing_ok=True)
            with suppress(OSError):  # FAT and some network shares have no hard links.
                os.link(self.path, self._link)
            try:
                yield
            finally:
                self._link.unlink(missing_ok=True)

    def connect_writer(self) -> sqlite3.Connection:
        connection = self._connect(self._link if self._link.exists() else self.path)
        connection.execute("PRAGMA foreign_keys=ON")
        # The file then changes only during the commit, so a long transaction keeps no reader waiting.
        connection.execute("PRAGMA cache_spill=OFF")
        return connection

    def connect_reader(self) -> sqlite3.Connection:
        writer_died = self._copy and self.is_committing() and self._copy[0] == self._state()
        if writer_died or self._uses_log():
            return connect_read_only(self.copy())
        connection = connect_read_only(self.path, self._locking, factory=_Reader)
        connection.file = self  # type: ignore[attr-defined]
        return connection

    def is_committing(self) -> bool:
        """A journal's first byte is set just before the file starts to change."""
        for journal in self._journals:
            with suppress(FileNotFoundError), journal.open("rb") as file:
                if file.read(1).strip(b"\0"):
                    return True
        return False

    def copy(self) -> Path:
        """A private file with all that is committed. It is kept until the store changes."""
        deadline = time.monotonic() + WAIT_SECONDS
        with self._copying:
            while self._copy is None or self._copy[0] != self._state():
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("it changes too often to be read")
                state, folder = self._state(), tempfile.TemporaryDirectory()
                copy = Path(folder.name, "copy.db")
                shutil.copyfile(self.path, copy)
                for file in (*self._journals, self._log):
                    with suppress(FileNotFoundError):
                        shutil.copyfile(file, f"{copy}-{file.name.rpartition('-')[2]}")
                if state == self._state():
                    with closing(sqlite3.connect(copy)) as connection:
                        connection.execute("PRAGMA journal_mode=DELETE")
                    self._copy = state, folder
                    break
                folder.cleanup()
            return Path(self._copy[1].name, "copy.db")

    def _connect(self, path: Path) -> sqlite3.Connection:
        return sqlite3.connect(f"{path.as_uri()}?mode=rw{self._locking}", uri=True, timeout=WAIT_SECONDS)

    @cached_property
    def _locking(self) -> str:
        """SQLite must not ask a disk for locks that it lacks. The lease and the readers' checks do their work."""
        with self.path.open("rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except OSError as error:
                if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    return "&vfs=unix-none"
        return ""

    def _state(self) -> list[tuple[object, ...]]:
        """With each header, since two commits can fall within one tick of a disk's clock."""
        found: list[tuple[object, ...]] = []
        for path in (self.path, *self._journals, self._log):
            with suppress(FileNotFoundError), path.open("rb") as file:
                facts = os.fstat(file.fileno())
                found.append((path, facts.st_size, facts.st_mtime_ns, file.read(100)))
        return found

    def _uses_log(self) -> bool:
        """Without locks, SQLite refuses a file in write-ahead mode before it touches anything."""
        try:
            with closing(connect_read_only(self.path, "&nolock=1")) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN and self.path.is_file()
        return False


def connect_read_only(path: Path, options: str = "", **keywords: Any) -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode=ro{options}"
    return sqlite3.connect(address, uri=True, timeout=WAIT_SECONDS, check_same_thread=False, **keywords)


class _Reader(sqlite3.Connection):
    """Each statement gives all its rows from one committed state, with or without locks."""

    file: SqliteFile
    _copy: sqlite3.Connection | None = None

    def cursor(self) -> "_Rows":  # type: ignore[override]
        return _Rows(self)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        super().close()

    def answer(self, statement: str, parameters: Any) -> tuple[Any, list[Any]]:
        """The columns' description, and the rows."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._copy is None:
            version = self._settled_version()
            if version is not None:
                try:
                    answer = _fetch(self, statement, parameters)
                    if self._settled_version() == version:
                        return answer
                except sqlite3.DatabaseError:
                    if self._settled_version() == version:
                        raise
            self.execute("PRAGMA shrink_memory")  # Pages that were read during a commit may not fit together.
            time.sleep(PAUSE_SECONDS)
            if time.monotonic() > deadline:
                self._copy = connect_read_only(self.file.copy())
        return _fetch(self._copy, statement, parameters)

    def _settled_version(self) -> int | None:
        """A number that every commit changes. None during one."""
        if self.file.is_committing():
            return None
        try:
            version = self.execute("PRAGMA data_version").fetchone()[0]
        except sqlite3.DatabaseError:
            return None
        return None if self.file.is_committing() else version


def _fetch(connection: sqlite3.Connection, statement: str, parameters: Any) -> tuple[Any, list[Any]]:
    with closing(sqlite3.Cursor(connection)) as cursor:
        return cursor.execute(statement, parameters).description, cursor.fetchall()


class _Rows:
    """What SQLAlchemy asks of a cursor."""

    rowcount = -1

    def __init__(self, reader: _Reader) -> None:
        self._reader = reader

    def execute(self, statement: str, parameters: Any = ()) -> Self:
        self.description, rows = self._reader.answer(statement, parameters)
        self._rows = iter(rows)
        return self

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())

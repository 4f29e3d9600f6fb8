"""A SQLite file with a rollback journal, which our readers open read-only.

On a host that shares no locks with the writer, a reader takes a commit's journal for a dead writer's. Read-only, it
cannot undo that commit. It waits for the commit's end, and reads a copy if none comes.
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
from pathlib import Path
from typing import Any, Self

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.lease import lease

WAIT_SECONDS = 60
PATIENCE_SECONDS, PAUSE_SECONDS = 1.0, 0.005


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.lock_folder = Path(f"{self.path}.locks")
        self._journal, self._log = Path(f"{self.path}-journal"), Path(f"{self.path}-wal")
        # Stores of revision 0004 may have been written through this hard link, and have their journal beside it.
        self._link, self._links_journal = Path(f"{self.path}-writer"), Path(f"{self.path}-writer-journal")
        self._side_files = self._journal, self._links_journal, self._log
        self._copying = threading.Lock()
        self._copy: tuple[object, tempfile.TemporaryDirectory[str]] | None = None

    @property
    def read_only(self) -> bool:
        return self.path.is_file() and not all(
            os.access(each, os.W_OK) for each in (self.path, self.path.parent)
        )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time, also where SQLite's own locks hold only within a host."""
        with lease(self.lock_folder / "writer.lease"):
            if not self.path.exists():
                self.path.touch(mode=0o644)
            self._check_locks()
            with suppress(FileNotFoundError):
                self._links_journal.rename(self._journal)
            self._link.unlink(missing_ok=True)
            yield

    def connect_writer(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=WAIT_SECONDS)
        connection.execute("PRAGMA journal_mode=DELETE")
        connection.execute("PRAGMA foreign_keys=ON")
        # The file then changes only during the commit, so a long transaction keeps no reader waiting.
        connection.execute("PRAGMA cache_spill=OFF")
        return connection

    def connect_reader(self) -> sqlite3.Connection:
        is_copied = self._copy is not None and self._copy[0] == self._state()
        if not (is_copied or self._links_journal.exists() or self._uses_log()):
            connection = connect_read_only(self.path)
            try:
                connection.cursor().execute("PRAGMA schema_version").close()
                return connection
            except sqlite3.OperationalError:  # A writer died in a commit, or the disk has no locks.
                connection.close()
        return connect_read_only(self.copy())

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
                for file in self._side_files:
                    with suppress(FileNotFoundError):
                        shutil.copyfile(file, f"{copy}-{file.name.rpartition('-')[2]}")
                if state == self._state():
                    with closing(sqlite3.connect(copy)) as connection:
                        connection.execute("PRAGMA journal_mode=DELETE")
                    self._copy = state, folder
                    break
                folder.cleanup()
            return Path(self._copy[1].name, "copy.db")

    def _check_locks(self) -> None:
        with (self.lock_folder / "probe").open("ab") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except OSError as error:
                if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise InputError(
                        f"the disk of {self.path} has no file locks, which SQLite needs. Use PostgreSQL, as in "
                        "--db postgresql://user@host/name. `export` and `import` bring stored results along."
                    ) from None

    def _state(self) -> list[tuple[object, ...]]:
        """With each header, since two commits can fall within one tick of a disk's clock."""
        found: list[tuple[object, ...]] = []
        for path in (self.path, *self._side_files):
            with suppress(FileNotFoundError), path.open("rb") as file:
                facts = os.fstat(file.fileno())
                found.append((path, facts.st_size, facts.st_mtime_ns, file.read(100)))
        return found

    def _uses_log(self) -> bool:
        """Without locks, SQLite refuses a file in write-ahead mode before it touches anything."""
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro&nolock=1", uri=True)) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN and self.path.is_file()
        return False


def connect_read_only(path: Path, options: str = "") -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode=ro{options}"
    return sqlite3.connect(address, uri=True, timeout=WAIT_SECONDS, check_same_thread=False, factory=_Reader)


class _Reader(sqlite3.Connection):
    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        return _PatientCursor(self)


class _PatientCursor(sqlite3.Cursor):
    def execute(self, statement: str, parameters: Any = ()) -> Self:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return super().execute(statement, parameters)
            except sqlite3.DatabaseError as error:
                met_a_commit = error.sqlite_errorcode in (
                    sqlite3.SQLITE_READONLY_ROLLBACK,
                    sqlite3.SQLITE_CORRUPT,
                )
                if not met_a_commit or time.monotonic() > deadline:
                    raise
                time.sleep(PAUSE_SECONDS)

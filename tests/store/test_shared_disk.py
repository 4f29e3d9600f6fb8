"""A SQLite store that is read from a second host, simulated by a reader that takes no locks."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext, suppress
from pathlib import Path

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DatabaseError

from cdfsl_bench.store import sqlite
from cdfsl_bench.store.database import Database
from tests.stored import store_sweep

FORMATS = Path(__file__).parents[1] / "formats"
COUNT = "SELECT count(*) FROM notes"
# Each commit adds a row, and gives every row the new count.
WRITER = """
import sys; from pathlib import Path; from sqlalchemy import text
from cdfsl_bench.store.database import Database

def add(session):
    session.execute(text("INSERT INTO notes VALUES (0, zeroblob(2000))"))
    session.execute(text("UPDATE notes SET total = (SELECT count(*) FROM notes)"))

database = Database(Path(sys.argv[1]))
for _ in range(int(sys.argv[2])):
    database.write(add)
"""
# With a cache of one page, the file is half changed when the process dies, as it is in the middle of a commit.
DIES_WRITING = """
import os, sys; from pathlib import Path; from sqlalchemy import text
from cdfsl_bench.store.database import Database

def die(session):
    for statement in ("PRAGMA cache_spill=ON", "PRAGMA cache_size=1", "UPDATE notes SET total = -1"):
        session.execute(text(statement))
    os._exit(0)

Database(Path(sys.argv[1])).write(die)
"""
DIES_WITH_A_LOG = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1] + "/results.db", isolation_level=None)
connection.execute("PRAGMA journal_mode=WAL")
connection.execute("UPDATE cdfsl_sweeps SET name = 'in-the-log-' || id")
os._exit(0)
"""


def python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])


def ask(database, statement):
    with database.read() as session:
        return session.execute(text(statement)).all()


def tell(database, statement):
    database.write(lambda session: session.execute(text(statement)))


def read_from_elsewhere(folder, how, statement=COUNT):
    """As any program might: it may write, and in exclusive mode it opens a write-ahead log too."""
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"file:{folder}/results.db?{how}", uri=True)) as other,
    ):
        other.execute("PRAGMA locking_mode=EXCLUSIVE")
        return other.execute(statement).fetchall()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def database(tmp_path):
    database = Database(tmp_path)
    tell(database, "CREATE TABLE notes (total, filler)")
    return database


@pytest.fixture
def no_locks(monkeypatch):
    """Our own readers, as on the second host."""
    connect = sqlite.connect_read_only
    monkeypatch.setattr(
        sqlite, "connect_read_only", lambda path, _="", **keywords: connect(path, "&nolock=1", **keywords)
    )


@pytest.mark.parametrize("how", ["nolock=1", "vfs=unix-none"])
def test_a_reader_between_commits_sees_them_and_loses_none(database, tmp_path, how):
    for count in range(1, 4):
        tell(database, "INSERT INTO notes VALUES (0, 0)")
        assert read_from_elsewhere(tmp_path, how) == [(count,)]
    assert ask(Database(tmp_path), COUNT) == [(3,)]


@pytest.mark.parametrize("locks", [True, False])
def test_our_reader_undoes_no_commit_and_lets_the_writer_finish(database, tmp_path, locks, request):
    if not locks:
        request.getfixturevalue("no_locks")
    seen = set()
    with python(WRITER, tmp_path, 200) as writer:
        while writer.poll() is None:
            # Without locks, a read may catch a commit halfway. The writer must still lose nothing.
            with nullcontext() if locks else suppress(DatabaseError):
                totals = [total for (total,) in ask(database, "SELECT total FROM notes")]
                assert set(totals) <= {len(totals)} or not locks
                seen.add(len(totals))
    assert writer.returncode == 0 and len(seen) > 2
    assert ask(database, "SELECT count(*), min(total) FROM notes") == [(200, 200)]
    assert ask(database, "PRAGMA integrity_check") == [("ok",)]


def test_pages_are_read_while_a_transaction_is_open(database):
    def change(session):
        session.execute(text("INSERT INTO notes VALUES (0, zeroblob(5000000))"))
        assert ask(database, COUNT) == [(0,)]

    database.write(change)
    assert ask(database, COUNT) == [(1,)]


def test_after_a_crash_any_client_finds_a_sound_store_with_every_commit(database, tmp_path):
    assert python(WRITER, tmp_path, 50).wait() == python(DIES_WRITING, tmp_path).wait() == 0
    with closing(sqlite3.connect(tmp_path / "results.db")) as other:
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert other.execute("SELECT count(*), min(total) FROM notes").fetchall() == [(50, 50)]


@pytest.mark.parametrize(
    ("moved", "journal"), [(False, "journal"), (True, "journal"), (False, "writer-journal")]
)
def test_a_writer_that_died_in_a_commit_is_undone_by_the_next_and_not_by_a_reader(
    database, tmp_path, moved, journal
):
    assert python(WRITER, tmp_path, 50).wait() == python(DIES_WRITING, tmp_path).wait() == 0
    assert read_from_elsewhere(tmp_path, "immutable=1", "SELECT min(total) FROM notes") == [(-1,)]
    (tmp_path / "results.db-journal").rename(tmp_path / f"results.db-{journal}")
    folder = shutil.copytree(tmp_path, f"{tmp_path}-moved") if moved else tmp_path
    before, database = contents(Path(folder)), Database(Path(folder))
    assert ask(database, "SELECT DISTINCT total FROM notes") == [(50,)]
    assert contents(Path(folder)) == before
    tell(database, "INSERT INTO notes VALUES (50, 0)")
    assert read_from_elsewhere(folder, "nolock=1", "SELECT count(*), min(total) FROM notes") == [(51, 50)]


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_store_with_a_live_log_is_read_untouched_and_is_safe_from_its_first_write(release, tmp_path):
    shutil.copy(FORMATS / release / "results.db", tmp_path)
    assert python(DIES_WITH_A_LOG, tmp_path).wait() == 0 and (tmp_path / "results.db-wal").stat().st_size
    before, database = contents(tmp_path), Database(tmp_path)
    names = ask(database, "SELECT name FROM cdfsl_sweeps")
    assert names and all(name.startswith("in-the-log") for (name,) in names)
    assert contents(tmp_path) == before
    tell(database, "CREATE TABLE notes (total, filler)")
    assert ask(database, COUNT) == [(0,)]
    assert not (tmp_path / "results.db-wal").exists()
    assert read_from_elsewhere(tmp_path, "nolock=1", "PRAGMA journal_mode") == [("delete",)]
    assert read_from_elsewhere(tmp_path, "nolock=1", "SELECT name FROM cdfsl_sweeps") == names


@pytest.mark.parametrize("store", ["1", "2", "current"])
def test_the_reading_commands_write_nothing(store, cli, workdir):
    from fastapi.testclient import TestClient

    from cdfsl_bench.web.app import create_app

    workdir.root.mkdir()
    if store == "current":
        store_sweep(Database(workdir.root), targets=["eurosat"], shots=[5], episodes=20)
    else:
        shutil.copy(FORMATS / store / "results.db", workdir.root)
    before = contents(workdir.root)
    assert cli("results")[0] == 0
    assert TestClient(create_app(Database(workdir.root))).get("/").status_code == 200
    assert contents(workdir.root) == before

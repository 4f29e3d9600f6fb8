import subprocess
import sys
import threading
import time

import numpy as np
import optuna
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from fastapi.testclient import TestClient

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import View, load_table
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import VERSION_TABLE, Database
from cdfsl_bench.store.lock import driver_lock
from cdfsl_bench.store.tables import Base, ResultRow
from cdfsl_bench.web.app import create_app
from tests.servers import PASSWORD, free_port, wait_for
from tests.stored import make_entry, make_method, make_protocol, make_result, store_results, store_sweep


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


def board_of(database, name="demo"):
    with database.read() as session:
        return load_table(session, View([name] if name else ()))


def python(code, *arguments):
    imports = "import sys, time; from pathlib import Path; from cdfsl_bench.store.database import Database\n"
    return subprocess.Popen(
        [sys.executable, "-c", imports + code, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )


def test_the_migrations_make_the_tables_that_the_code_uses(url, tmp_path):
    with Database(tmp_path, url).engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, Base.metadata) == []


def test_a_result_comes_back_whole(url, tmp_path):
    database, result = Database(tmp_path, url), make_result(make_method(), make_protocol("잎"), 70)
    for _ in range(2):
        store_results(database, "it's; --", [(make_entry("<b>", "잎"), result)])
    with database.read() as session:
        row = session.scalars(sqlalchemy.select(ResultRow)).one()
        scores = results.unpack_scores(row.scores)
        assert (row.per_class, row.environment) == (result.per_class, result.environment)
    assert np.array_equal(scores.episodes, result.scores.episodes)
    assert np.array_equal(scores.halves, result.scores.halves)
    [record] = board_of(database, "it's; --").records()
    assert (record["method"], record["dataset"]) == ("<b>", "잎")
    assert record["accuracy"] == pytest.approx(result.scores.episodes.mean())


def test_postgresql_gives_the_same_leaderboard_and_serves_every_page(postgres, tmp_path):
    sqlite, server = Database(tmp_path), Database(tmp_path, postgres.new_database())
    for database in (sqlite, server):
        store_sweep(database, episodes=50)
    board = board_of(server)
    assert board.records() == board_of(sqlite).records()
    client = TestClient(create_app(server))
    pages = ["/", "/sweeps", "/sweeps/1", f"/results/{board.cells[0].entry_ids[0]}", "/analyses", "/health"]
    for page in [*pages, "/api/v1/results", "/api/v1/sweeps", "/api/v1/trials", "/download/latex"]:
        answer = client.get(page)
        assert (page, answer.status_code, PASSWORD in answer.text) == (page, 200, False)


def test_drivers_that_start_at_once_share_one_migration(url, tmp_path):
    code = "import alembic.command; time.sleep(max(float(sys.argv[3]) - time.time(), 0))\n"
    code += "Database(Path(sys.argv[1]), sys.argv[2])"
    drivers = [python(code, tmp_path / str(number), url, time.time() + 3) for number in range(3)]
    assert [driver.wait() for driver in drivers] == [0, 0, 0]
    with Database(tmp_path, url).engine.connect() as connection:
        assert connection.exec_driver_sql(f"SELECT count(*) FROM {VERSION_TABLE}").scalar() == 1


def test_a_newer_database_is_refused_untouched(url, tmp_path):
    update = sqlalchemy.text(f"UPDATE {VERSION_TABLE} SET version_num = '9000'")
    Database(tmp_path, url).write(lambda session: session.execute(update))
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with pytest.raises(InputError, match="newer cdfsl-bench") as refusal:
        Database(tmp_path, url)
    assert PASSWORD not in str(refusal.value)
    with engine.connect() as connection:
        assert connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() == "9000"


def test_optuna_can_share_the_database(url, tmp_path):
    storage = url.replace("postgresql:", "postgresql+psycopg:")
    optuna.create_study(storage=storage, study_name="theirs")
    store_sweep(Database(tmp_path, url), episodes=10)
    assert optuna.get_all_study_names(storage) == ["theirs"]


def test_a_lock_refuses_a_second_driver_and_dies_with_the_first(url, tmp_path):
    code = (
        "from cdfsl_bench.store.lock import driver_lock\n"
        "with driver_lock(Database(Path(sys.argv[1]), sys.argv[2]), 'tau', 'key'):\n"
        "    print('held', flush=True); time.sleep(600)"
    )
    database = Database(tmp_path, url)

    def can_lock(name):
        try:
            with driver_lock(database, name, "key"):
                return True
        except InputError as error:
            assert "another driver is running" in str(error)
            return False

    with python(code, tmp_path / "elsewhere", url) as first:
        try:
            assert first.stdout.readline() == "held\n"
            assert (can_lock("tau"), can_lock("another")) == (False, True)
        finally:
            first.kill()
    assert wait_for(lambda: can_lock("tau"), 10)


def test_a_write_and_the_lock_outlast_a_restart(postgres, tmp_path):
    database = Database(tmp_path, postgres.new_database())
    with driver_lock(database, "tau", "key") as hold:
        postgres.stop()
        hold()
        restart = threading.Timer(1, postgres.start)
        restart.start()
        run = database.write(
            lambda session: sweeps.open_run(session, "tau", "key", spec={}, status="running")
        )
        restart.join()
        hold()
        assert run.run == 1
        with pytest.raises(InputError, match="another driver"), driver_lock(database, "tau", "key"):
            pass


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://cdfsl:{password}@127.0.0.1:{closed}/x",
        "postgresql://nobody:{password}@127.0.0.1:{open}/x",
        "postgresql://cdfsl@127.0.0.1:{open}/missing?password={password}",
        "postgresql://cdfsl:x@{password}@127.0.0.1:{open}/x",
        "postgresql://cdfsl:{password}",
    ],
)
def test_no_error_shows_the_password(template, postgres, cli):
    status, out, err = cli(
        "results", "--db", template.format(password=PASSWORD, closed=free_port(), open=postgres.port)
    )
    assert (status, err[:7], PASSWORD in out + err) == (2, "error: ", False)

import pytest

from cdfsl_bench.report import load_leaderboard
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep


@pytest.fixture
def database(workdir):
    return Database(workdir.root)


@pytest.fixture
def load(database):
    def load(name=None, **options):
        with database.read() as session:
            return load_leaderboard(session, find_sweep(session, name), **options)

    return load

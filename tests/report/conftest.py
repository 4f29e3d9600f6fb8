import pytest

from cdfsl_bench.report import View, load_table
from cdfsl_bench.store.database import Database


@pytest.fixture
def database(workdir):
    return Database(workdir.root)


@pytest.fixture
def load(database):
    def load(name=None, **options):
        with database.read() as session:
            return load_table(session, View([name] if name else (), **options))

    return load

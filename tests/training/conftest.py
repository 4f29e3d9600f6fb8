import pytest

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import open_data
from cdfsl_bench.data.pools import training_pool
from cdfsl_bench.records.data import Data
from cdfsl_bench.weights.library import read_weights


@pytest.fixture(scope="session")
def weights(tiny_model):
    return read_weights(tiny_model)


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    """Four images of each digit."""
    return training_pool(open_data(Data(data="digits"), Workdir(tmp_path_factory.mktemp("digits"))), 4)

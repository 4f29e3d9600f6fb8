import pytest

from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.sweep.running import write_sweep


@pytest.fixture(scope="session")
def shared_workdir(tmp_path_factory):
    """For plans, which only read: the built-in sets are indexed once."""
    from cdfsl_bench.cache import Workdir

    return Workdir(tmp_path_factory.mktemp("plans"))


@pytest.fixture
def plan_of(tmp_path, tiny_model, shared_workdir):
    def plan(*settings, **sections):
        return Plan(read_sweep(write_sweep(tmp_path, tiny_model, **sections), (), settings), shared_workdir)

    return plan

import pytest

from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.sweep.running import write_sweep
from tests.tiny import save_tiny_model


@pytest.fixture
def plan_of(tmp_path, tiny_model, shared_workdir):
    def plan(*settings, **sections):
        return Plan(read_sweep(write_sweep(tmp_path, tiny_model, **sections), (), settings), shared_workdir)

    return plan


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory):
    """As `tiny_model`, with 12 blocks."""
    return str(save_tiny_model(tmp_path_factory.mktemp("deep"), depth=12))

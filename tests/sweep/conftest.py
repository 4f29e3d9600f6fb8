import pytest

from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.sweep.running import write_sweep


@pytest.fixture
def plan_of(tmp_path, tiny_model, shared_workdir):
    def plan(*settings, **sections):
        return Plan(read_sweep(write_sweep(tmp_path, tiny_model, **sections), (), settings), shared_workdir)

    return plan

import os
from pathlib import Path

import pytest
from hypothesis import settings

from cdfsl_bench.cache import Workdir

# Tests run in two processes, on tensors so small that threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# ONNX Runtime would report its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def workdir(tmp_path):
    return Workdir(tmp_path / "work")


@pytest.fixture(scope="session")
def shared_workdir(tmp_path_factory):
    """For plans, which only read: the built-in sets are indexed once."""
    return Workdir(tmp_path_factory.mktemp("plans"))


@pytest.fixture(scope="session")
def samples():
    """The folder of sample archives from the five benchmark sets."""
    folder = os.environ.get("CDFSL_SAMPLE_DATA")
    if not folder:
        pytest.skip("CDFSL_SAMPLE_DATA does not name a folder of sample archives")
    return Path(folder).resolve()


@pytest.fixture
def cli(workdir, monkeypatch, capsys):
    """Run a command in this process, in its own work folder. Returns (status, stdout, stderr)."""
    from cdfsl_bench.cli import main

    def run(*arguments):
        monkeypatch.setenv("CDFSL_WORKDIR", str(workdir.root))
        monkeypatch.delenv("CDFSL_DB", raising=False)
        monkeypatch.setattr("sys.argv", ["cdfsl-bench", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a 3-block ViT for 16-pixel images."""
    from tests.tiny import save_tiny_model

    return str(save_tiny_model(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="session")
def tiny_cnn(tmp_path_factory):
    """The checkpoint of a very small ResNet."""
    from tests.tiny import save_random_weights

    return str(save_random_weights("test_resnet", tmp_path_factory.mktemp("cnn") / "cnn.safetensors"))


@pytest.fixture
def tiny_method(tiny_model, workdir):
    from cdfsl_bench.records.method import Method
    from cdfsl_bench.weights.identity import resolve_backbone

    return Method(backbone=resolve_backbone(tiny_model, None, 16, workdir), precision="fp32")


@pytest.fixture(scope="session")
def postgres():
    from tests.servers import running_postgres

    with running_postgres() as server:
        yield server

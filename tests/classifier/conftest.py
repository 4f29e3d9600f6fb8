import pytest

from cdfsl_bench import Classifier
from tests.fewshot.synthetic import save_tinted

COUNTS = {"=1+1": 4, "[red]é": 12, "plain": 6}


@pytest.fixture
def labelled(tmp_path):
    return save_tinted(tmp_path / "labelled", COUNTS)


@pytest.fixture
def new(tmp_path):
    return save_tinted(tmp_path / "new", dict.fromkeys(COUNTS, 10), seed=1)


@pytest.fixture
def model_file(tmp_path):
    return tmp_path / "out" / "classifier.safetensors"


@pytest.fixture
def fit(cli, tiny_model, labelled, model_file):
    return lambda *options: cli(
        "fit", labelled, "--model", tiny_model, "--image-size", 16, "--out", model_file, *options
    )


@pytest.fixture
def classifier(tiny_model, labelled, workdir):
    return Classifier.fit(labelled, model=tiny_model, image_size=16, precision="fp32", workdir=workdir.root)

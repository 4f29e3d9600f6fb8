import numpy as np
import pytest
from PIL import Image

from cdfsl_bench.api.labelling import open_desk
from tests.web.conftest import browser  # noqa: F401

SIZES = {"red": 50, "green": 30, "blue": 10}


def save_loose(folder, sizes=SIZES, seed=0):
    """One folder of images whose names say nothing. Returns each name's true class."""
    random, truth = np.random.default_rng(seed), {}
    folder.mkdir(parents=True, exist_ok=True)
    for label in random.permutation([label for label, size in sizes.items() for _ in range(size)]):
        pixels = random.normal(90, 25, (24, 24, 3)) + 90 * np.eye(3)[list(SIZES).index(label)]
        name = f"{random.bytes(4).hex()}.png"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
        truth[name] = str(label)
    return truth


@pytest.fixture
def small(tiny_model):
    return {"model": tiny_model, "image_size": 16, "precision": "fp32"}


@pytest.fixture
def flags(tiny_model):
    return ["--model", tiny_model, "--image-size", "16", "--precision", "fp32"]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Of the images in `photos`, in the current folder."""
    monkeypatch.chdir(tmp_path)
    return save_loose(tmp_path / "photos")


@pytest.fixture
def new_desk(truth, small, workdir, tmp_path):
    return lambda table="labels.csv": open_desk("photos", tmp_path / table, workdir.root, None, {}, small)

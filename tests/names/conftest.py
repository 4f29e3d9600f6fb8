import numpy as np
import pytest
from PIL import Image

from tests.towers import CLIP, save_towers

ANIMALS = ("bird", "cat", "dog", "fish", "horse")


def save_animals(folder, counts):
    """`counts` has the images of a class in each split."""
    random = np.random.default_rng(0)
    for label in ANIMALS:
        look = random.uniform(90, 160, (4, 4, 3))
        for split, count in counts.items():
            (place := folder / split / label).mkdir(parents=True)
            for number in range(count):
                pixels = (look + random.normal(0, 40, look.shape)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).resize((16, 16)).save(place / f"{split}{number}.png")
    return folder


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return save_towers(tmp_path_factory.mktemp("clip"), CLIP)


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    return save_animals(tmp_path_factory.mktemp("sets") / "animals", {"train": 14, "test": 10})

import numpy as np
import pytest
import torch
from PIL import Image

from cdfsl_bench.data import open_data
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.data import Data
from cdfsl_bench.weights.checkpoint import Architecture, Weights


def save_classes(folder, seed=0, classes=3, images=8):
    """Each class is one blocky pattern under noise."""
    random = np.random.default_rng(seed)
    for label in range(classes):
        (folder / f"class{label}").mkdir(parents=True)
        pattern = random.uniform(0, 160, (4, 4, 3)).repeat(5, axis=0).repeat(5, axis=1)
        for number in range(images):
            pixels = pattern + random.uniform(0, 95, pattern.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"class{label}" / f"{number}.png")
    return folder


def small_weights(name="vit_tiny_patch16_224", **arguments):
    """Two blocks for 16-pixel images, with attention far from uniform."""
    torch.manual_seed(0)
    arguments |= {"img_size": 16, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2}
    weights = Weights.random(Architecture(name=name, arguments=arguments, mean=(0.5,) * 3, std=(0.5,) * 3))
    for tensor in weights.tensors.values():
        tensor += 0.3 * torch.randn_like(tensor)
    return weights


@pytest.fixture
def pool(tmp_path, workdir):
    return open_data(Data(data=str(save_classes(tmp_path / "patterns"))), workdir)


@pytest.fixture
def evaluator(workdir):
    return Evaluator(workdir, torch.device("cpu"))


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), dtype=np.uint8)

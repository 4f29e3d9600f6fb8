import pytest
import torch

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.weights.checkpoint import Architecture
from cdfsl_bench.weights.foreign import import_checkpoint
from cdfsl_bench.weights.library import read_weights
from tests.encoder.reference import Reference
from tests.tiny import SIZE

VIT, SMALL = (
    "vit_small_patch16_224",
    {"img_size": 16, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 3},
)


@pytest.fixture(scope="session")
def weights(tiny_model):
    return read_weights(tiny_model)


@pytest.fixture(scope="session")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture(scope="session")
def make_extractor(weights):
    def make(dtype=torch.float32, batch_size=2):
        extractor = Extractor(weights.build(SIZE), torch.device("cpu"), dtype)
        extractor.batch_size = batch_size
        return extractor

    return make


@pytest.fixture
def load(tmp_path):
    def save_and_import(content, name=VIT, **arguments):
        torch.save(content, tmp_path / "saved.pt")
        architecture = Architecture.from_timm(name).replace(arguments=SMALL | arguments)
        return import_checkpoint(
            tmp_path / "saved.pt", architecture, guessed_statistics="." not in name
        ).build(16)

    return save_and_import

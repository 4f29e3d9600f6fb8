import pytest
import torch

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.weights.library import read_weights
from tests.encoder.reference import Reference
from tests.tiny import SIZE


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

import pytest
import torch

from cdfsl_bench import evaluate
from cdfsl_bench.encoder.int8 import Int8Linear
from cdfsl_bench.encoder.speedups import has_onednn
from cdfsl_bench.methods import Builder
from tests.encoder.extracting import extract
from tests.encoder.reference import random_pixels

pytestmark = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="int8 needs an x86 processor")
PIXELS = random_pixels(6)


@pytest.mark.parametrize("bias", [True, False])
def test_a_layer_is_near_the_exact_one_for_tokens_of_any_size(bias):
    torch.manual_seed(0)
    exact = torch.nn.Linear(64, 48, bias).requires_grad_(False)
    tokens = torch.randn(2, 4, 64) * torch.tensor([1e-3, 1, 1e3, 0])[:, None]
    tokens[1] += 5
    error = (Int8Linear(exact)(tokens) - exact(tokens)).norm(dim=-1)
    assert (error <= 0.02 * exact(tokens).norm(dim=-1)).all()


def test_the_largest_products_do_not_overflow():
    exact = torch.nn.Linear(64, 16).requires_grad_(False)
    exact.weight.fill_(1)
    tokens = torch.ones(3, 64).index_fill(1, torch.tensor(0), 0)
    torch.testing.assert_close(Int8Linear(exact)(tokens), exact(tokens))


def test_a_feature_is_near_fp32_and_free_of_the_rest_of_its_batch(make_extractor):
    exact, together = (extract(make_extractor(dtype, 6), PIXELS) for dtype in (torch.float32, torch.int8))
    assert 1e-4 < (together - exact).norm() / exact.norm() < 0.1
    others = PIXELS.copy()
    others[1:] = 255
    assert extract(make_extractor(torch.int8, 6), others)[0].equal(together[0])
    torch.testing.assert_close(extract(make_extractor(torch.int8, 1), PIXELS), together, atol=1e-4, rtol=0)


def test_a_gradient_passes_through_the_exact_weights():
    exact, tokens = torch.nn.Linear(8, 4).requires_grad_(False), torch.randn(3, 8, requires_grad=True)
    Int8Linear(exact)(tokens).sum().backward()
    torch.testing.assert_close(tokens.grad, exact.weight.sum(dim=0).expand(3, -1))


def test_what_cannot_use_it_says_fp32(tiny_model, tiny_cnn, workdir, tmp_path):
    def precision(**options):
        return (
            Builder(workdir, tmp_path)
            .build({"model": tiny_model, "image_size": 32, "precision": "int8"} | options)
            .precision
        )

    assert [precision(), precision(checkpoint=tiny_cnn), precision(finetune={"scope": "lora"})] == [
        "int8",
        "fp32",
        "fp32",
    ]


def test_evaluate_stores_a_result_that_holds(tiny_model, workdir):
    options = {"model": tiny_model, "image_size": 16, "episodes": 50, "workdir": workdir.root, "quiet": True}
    exact, rounded = (evaluate("digits", precision=each, **options)["accuracy"] for each in ("fp32", "int8"))
    assert 0 < abs(rounded - exact) < 2
    assert evaluate("digits", precision="int8", recompute=True, **options)["holds"]

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models.vision_transformer import Block

from cdfsl_bench.encoder.blocks import run_block
from cdfsl_bench.encoder.rollout import fuse_heads, rollout
from tests.encoder.reference import plain_rollout


@given(
    fusion=st.sampled_from(["mean", "min", "max"]),
    ratio=st.sampled_from([0, 0.1, 0.5, 0.9, 0.99, 1]),
    prefix_tokens=st.sampled_from([1, 2, 5]),
    seed=st.integers(0, 1000),
)
def test_rollout_equals_the_full_matrix_product_for_each_image(fusion, ratio, prefix_tokens, seed):
    logits = torch.randn(4, 3, 2, 14, 14, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    # Each image has its own sharpness, so one threshold for the whole batch would show.
    maps = (logits * torch.tensor([0.2, 1, 4]).view(3, 1, 1, 1)).softmax(dim=-1)
    shares = rollout([fuse_heads(block, fusion) for block in maps], ratio, prefix_tokens)
    expected = [plain_rollout(image.numpy(), fusion, ratio, prefix_tokens) for image in maps.transpose(0, 1)]
    np.testing.assert_allclose(shares, expected, atol=1e-7)


def test_an_empty_map_is_uniform():
    assert rollout([torch.eye(5)[None]], 0.5, 1).tolist() == [[0.25] * 4]


@pytest.mark.parametrize("heads", [3, 6, 12, 16])
@pytest.mark.parametrize("tokens", [50, 65, 197, 257])
@pytest.mark.parametrize("mask", [None, "renormalize"])
def test_at_zero_temperature_rounding_breaks_no_tie(heads, tokens, mask):
    with torch.no_grad():
        _, maps = run_block(Block(heads, heads), torch.zeros(2, tokens, heads), 0.0, mask, want_maps=True)
    assert fuse_heads(maps, "mean")[..., 1:].unique().numel() == 1

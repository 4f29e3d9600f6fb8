import itertools
import pickle

import numpy as np
import pytest
import torch

from cdfsl_bench.encoder.blocks import run_block
from cdfsl_bench.records.features import parts_of
from cdfsl_bench.records.method import Adjustment, Readout
from tests.encoder.extracting import extract
from tests.encoder.reference import random_pixels
from tests.encoder.test_architectures import normalised
from tests.tiny import DEPTH, DIM, HEADS, SIZE

PIXELS = random_pixels(3)
MASKS = [(None, None), *itertools.product((0, DEPTH - 1), ("renormalize", "zero"))]
TAUS = [(1, 1, 1), (0, 0, 0), (0.3, 0, 2.5), (0, 1.5, 0.5), (0.5, 1, 0)]
READOUTS = [(0, 0, "mean"), *itertools.product((0.4,), (0, 0.7), ("mean", "min", "max")), (1, 0.95, "mean")]


def adjustment_of(taus, mask_from=None, mask=None):
    return Adjustment(tau=dict(enumerate(taus)), mask_cls_from=mask_from, mask_mode=mask or "renormalize")


@pytest.mark.parametrize(("mask_from", "mask"), MASKS)
def test_fast_path_equals_a_float64_loop(make_extractor, reference, mask_from, mask):
    extractor = make_extractor()
    for taus, (weight, ratio, fusion) in itertools.product(TAUS, READOUTS):
        readout = Readout(weight=weight, discard_ratio=ratio, fusion=fusion)
        features = extract(extractor, PIXELS, adjustment_of(taus, mask_from, mask), readout)
        expected = reference.features(PIXELS, taus, mask_from or 0, mask, weight, ratio, fusion)
        np.testing.assert_allclose(features, expected, atol=1e-4, err_msg=f"{taus} {readout}")


@pytest.mark.parametrize(("mask_from", "mask"), MASKS)
def test_bf16_is_the_float64_loop_within_its_rounding(make_extractor, reference, mask_from, mask):
    extractor = make_extractor(torch.bfloat16)
    for taus, weight in itertools.product(TAUS, (0, 0.4)):
        features = extract(extractor, PIXELS, adjustment_of(taus, mask_from, mask), Readout(weight=weight))
        expected = reference.features(PIXELS, taus, mask_from or 0, mask, weight)
        assert features.dtype == torch.float32
        assert np.linalg.norm(features.numpy() - expected) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize(("mask_from", "mask"), MASKS)
def test_differentiable_pass_takes_a_tau_for_each_head(weights, reference, mask_from, mask):
    taus = 2 * torch.rand(DEPTH, HEADS, generator=torch.Generator().manual_seed(0))
    taus[1, 0] = 0
    vit, adjustment = weights.build(SIZE).double(), adjustment_of((), mask_from, mask)

    def features(taus):
        return vit(torch.tensor(PIXELS), adjustment, taus)

    expected = reference.features(PIXELS, taus.numpy(), mask_from or 0, mask)
    np.testing.assert_allclose(features(taus.double()).detach(), expected, atol=1e-4)
    assert torch.autograd.gradcheck(features, taus.double().requires_grad_(), fast_mode=True)


@torch.no_grad()
def test_zero_temperature_averages_values(weights):
    block = weights.build(SIZE).net.blocks[0]
    tokens = torch.randn(2, 17, DIM, generator=torch.Generator().manual_seed(0))
    values = block.attn.qkv(block.norm1(tokens))[..., 2 * DIM :]
    expected = tokens + block.ls1(block.attn.proj(values.mean(dim=1, keepdim=True)))
    expected = expected + block.ls2(block.mlp(block.norm2(expected)))
    output, maps = run_block(block, tokens, 0.0, want_maps=True)
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(maps, torch.full((2, HEADS, 17, 17), 1 / 17))


def test_each_searched_quantity_changes_the_features(make_extractor):
    settings = [(Adjustment(), Readout())]
    settings += [(Adjustment(tau={block: tau}), Readout()) for block in range(DEPTH) for tau in (0, 0.5, 2)]
    settings += [(adjustment_of((), *mask), Readout()) for mask in MASKS[1:]]
    settings += [(Adjustment(), Readout(weight=w, discard_ratio=r, fusion=f)) for w, r, f in READOUTS[1:]]
    extractor = make_extractor()
    features = torch.stack([extract(extractor, PIXELS, *setting).flatten() for setting in settings])
    assert torch.pdist(features).min() > 0.01


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_extractor_survives_pickling(make_extractor, dtype):
    extractor = make_extractor(dtype)
    twin = pickle.loads(pickle.dumps(extractor))
    assert extract(twin, PIXELS, Adjustment(), Readout()).equal(
        extract(extractor, PIXELS, Adjustment(), Readout())
    )


@torch.no_grad()
def test_multi_block_joins_timms_normed_blocks_under_a_temperature_for_each_head(weights, make_extractor):
    net, taus = weights.build(SIZE).net, (0, 0.5, 1, 2)
    net.blocks[1].attn.fused_attn = False
    net.blocks[1].attn.scale = net.blocks[1].attn.scale * torch.tensor(taus)[:, None, None]
    blocks = net.forward_intermediates(
        normalised(PIXELS), return_prefix_tokens=True, norm=True, output_fmt="NLC"
    )[1]
    parts = [cls[:, 0] for _, cls in blocks] + [patches.mean(dim=1) for patches, _ in blocks]
    expected = torch.cat([each / each.norm(dim=1, keepdim=True) for each in parts], dim=1) / 6**0.5
    found = extract(make_extractor(), PIXELS, Adjustment(tau={1: taus}), features="multi-block")
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_the_read_out_acts_on_the_highest_cls_part_alone(make_extractor):
    extractor, readout = make_extractor(), Readout(weight=0.7, discard_ratio=0.3)
    plain, pooled = (
        extract(extractor, PIXELS, readout=each, features="multi-block").chunk(6, dim=1)
        for each in (Readout(), readout)
    )
    assert [torch.allclose(*pair, atol=1e-5) for pair in zip(plain, pooled, strict=True)] == [
        True,
        True,
        False,
        True,
        True,
        True,
    ]
    last = extract(extractor, PIXELS, readout=readout)
    torch.testing.assert_close(pooled[2] * 6**0.5, last / last.norm(dim=1, keepdim=True))


@pytest.mark.parametrize(
    ("kind", "depth", "blocks"),
    [("vit", 12, [3, 5, 7, 9, 11] * 2), ("vit", 24, [7, 11, 15, 19, 23] * 2), ("staged", 5, [2, 3, 4])],
)
def test_the_blocks_of_multi_block(kind, depth, blocks):
    assert [part.block for part in parts_of("multi-block", kind, depth)] == blocks

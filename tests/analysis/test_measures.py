import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cdfsl_bench.analysis.measures import cka, cls_weight, spread


@pytest.mark.parametrize(
    ("row", "prefix_tokens", "on_cls", "spread_out"),
    [
        ([0.2] * 5, 1, 1 / math.sqrt(5), 2),
        ([1, 0, 0, 0, 0], 1, 1, 0),
        ([0, 0, 1, 0, 0], 1, 0, 1),
        ([12 / 19, 3 / 19, 4 / 19], 1, 12 / 13, 7 / 5),
        ([-12, 3, -4], 1, -12 / 13, 7 / 5),
        ([0.4, 0.4, 0.1, 0.1], 2, 4 / math.sqrt(34), math.sqrt(2)),
    ],
)
def test_cls_attention_and_spread_of_simple_rows(row, prefix_tokens, on_cls, spread_out):
    assert cls_weight(torch.tensor(row)).item() == pytest.approx(on_cls)
    assert spread(torch.tensor(row), prefix_tokens).item() == pytest.approx(spread_out)


def two_sets(seed):
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(count, 12, generator=generator, dtype=torch.float64) + 1 for count in (9, 14))


@given(st.integers(0, 1000))
def test_cka_equals_normalised_hsic_over_channels(seed):
    first, second = two_sets(seed)
    centring = np.eye(12) - 1 / 12

    def hsic(one, other):
        return np.trace((one.T @ one).numpy() @ centring @ (other.T @ other).numpy() @ centring)

    expected = hsic(first, second) / math.sqrt(hsic(first, first) * hsic(second, second))
    assert cka(first, second) == pytest.approx(expected)


@given(st.integers(0, 1000))
def test_cka_ignores_scale_offsets_rotation_of_images_and_a_shared_channel_order(seed):
    first, second = two_sets(seed)
    generator = torch.Generator().manual_seed(seed + 1)
    rotation = torch.linalg.qr(torch.randn(9, 9, generator=generator, dtype=torch.float64)).Q
    order, same = torch.randperm(12, generator=generator), pytest.approx(cka(first, second))
    assert cka(first, first) == pytest.approx(1)
    assert cka(second, first) == same
    assert cka(1e-6 * first + torch.arange(9)[:, None], second) == same
    assert cka(rotation @ first, second) == same
    assert cka(first[:, order], second[:, order]) == same
    assert cka(first[:, order], first) < 0.99

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cdfsl_bench.encoder.activations import Activations
from cdfsl_bench.encoder.extractor import Reuse
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.method import Adjustment, Readout
from tests.encoder.extracting import extract
from tests.encoder.reference import random_pixels
from tests.tiny import DEPTH, DIM

POOLS = {"first": random_pixels(5), "second": random_pixels(5, seed=1)}
PIXELS = POOLS["first"]
TOKEN_BYTES = 5 * 17 * DIM * 4  # one block's input, for one pool

blocks = st.integers(0, DEPTH - 1)
trials = st.tuples(
    st.sampled_from(list(POOLS)),
    st.builds(
        Adjustment,
        tau=st.dictionaries(blocks, st.sampled_from([0.0, 0.5, (0, 1, 2, 0.5)]), max_size=2),
        mask_cls_from=st.none() | blocks,
        mask_mode=st.sampled_from(["renormalize", "zero"]),
    ),
    st.builds(
        Readout,
        weight=st.sampled_from([0.0, 0.5]),
        discard_ratio=st.sampled_from([0.0, 0.6]),
        fusion=st.sampled_from(["mean", "max"]),
    ),
    st.sampled_from([(), (1,), (DEPTH - 1,), range(DEPTH)]),
    st.sampled_from(["last", "multi-block", {"cls": [1], "mean": [0, 2]}]),
)


def count_runs(extractor):
    """A list that gains a block's number whenever that block runs."""
    ran = []
    for index, block in enumerate(extractor.vit.net.blocks):
        block.norm1.register_forward_hook(lambda *_, index=index: ran.append(index))
    return ran


def run_out_of_memory_above(extractor, images):
    def allocate(_, inputs):
        if len(inputs[0]) > images:
            torch.empty(1 << 60, dtype=torch.uint8)

    extractor.vit.net.blocks[1].norm1.register_forward_pre_hook(allocate)


@pytest.mark.parametrize("budget", [0, 1.5, 3.2, 100])
@settings(max_examples=12)
@given(st.lists(trials, min_size=5, max_size=8))
def test_reused_activations_equal_fresh_ones_within_the_budget(make_extractor, budget, sequence):
    extractor, kept, outputs = make_extractor(), Activations(int(budget * TOKEN_BYTES)), Activations(10_000)
    for pool, adjustment, readout, keep, features in sequence:
        reused = extract(
            extractor, POOLS[pool], adjustment, readout, Reuse(kept, outputs, pool, keep), features
        )
        fresh = extract(extractor, POOLS[pool], adjustment, readout, None, features)
        torch.testing.assert_close(reused, fresh, atol=1e-5, rtol=0)
        assert kept.used_bytes <= budget * TOKEN_BYTES


@pytest.mark.parametrize("readout", [Readout(), Readout(weight=0.5, discard_ratio=0.3)])
def test_a_trial_runs_only_from_its_first_changed_block(make_extractor, readout):
    extractor, reuse = (
        make_extractor(batch_size=5),
        Reuse(Activations(10**6), Activations(0), "pool", range(DEPTH)),
    )
    ran = count_runs(extractor)
    for tau, expected in [({}, [0, 1, 2]), ({2: 0}, [2]), ({1: 2}, [1, 2]), ({0: 2}, [0, 1, 2]), ({}, [2])]:
        ran.clear()
        extract(extractor, PIXELS, Adjustment(tau=tau), readout, reuse)
        assert ran == expected


def test_a_small_budget_goes_to_the_deepest_block(make_extractor):
    extractor, reuse = (
        make_extractor(batch_size=5),
        Reuse(Activations(TOKEN_BYTES), Activations(0), "pool", range(DEPTH)),
    )
    extract(extractor, PIXELS, Adjustment(), Readout(), reuse)
    ran = count_runs(extractor)
    extract(extractor, PIXELS, Adjustment(tau={2: 0}), Readout(), reuse)
    assert ran == [2]


def test_out_of_memory_halves_the_batch(make_extractor):
    extractor = make_extractor(batch_size=8)
    expected = extract(extractor, PIXELS, Adjustment(), Readout())
    run_out_of_memory_above(extractor, 3)
    torch.testing.assert_close(extract(extractor, PIXELS, Adjustment(), Readout()), expected)
    assert extractor.batch_size == 2


def test_a_budget_beyond_the_memory_is_given_up(make_extractor):
    class Overdrawn(Activations):
        def make_room(self, size, spare):
            raise MemoryError

    extractor = make_extractor(batch_size=1)
    features = extract(
        extractor, PIXELS, Adjustment(), Readout(), Reuse(Overdrawn(10**12), Activations(0), "pool", [1])
    )
    assert features.equal(extract(extractor, PIXELS, Adjustment(), Readout()))


def test_an_image_that_cannot_fit_gets_a_message(make_extractor):
    extractor = make_extractor()
    run_out_of_memory_above(extractor, 0)
    with pytest.raises(WorkError, match="Lower the image size"):
        extract(
            extractor, PIXELS, Adjustment(), Readout(), Reuse(Activations(10**6), Activations(0), "pool", [1])
        )


def test_other_errors_are_not_retried(make_extractor):
    extractor = make_extractor()
    with pytest.raises(RuntimeError, match="size of tensor"):
        extract(extractor, PIXELS[..., :2], Adjustment(), Readout())
    assert extractor.batch_size == 2


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_bad_features_never_leave_the_extractor(make_extractor, value):
    extractor = make_extractor()
    extractor.vit.net.norm.bias[3] = value
    with pytest.raises(WorkError, match="NaN or infinite"):
        extract(extractor, PIXELS, Adjustment(), Readout())


def test_a_feature_runs_nothing_above_its_last_block_and_kept_outputs_run_nothing(make_extractor):
    extractor, reuse = make_extractor(batch_size=5), Reuse(Activations(0), Activations(10**6), "pool")
    ran = count_runs(extractor)
    extract(extractor, PIXELS, reuse=reuse, features={"cls": [1], "mean": [0]})
    assert ran == [0, 1]
    extract(extractor, PIXELS, reuse=reuse, features="multi-block")
    ran.clear()
    for features in ("last", {"mean": [2]}):
        extract(extractor, PIXELS, reuse=reuse, features=features)
    extract(extractor, PIXELS, Adjustment(tau={2: 0}), reuse=reuse, features={"cls": [1]})
    assert ran == []

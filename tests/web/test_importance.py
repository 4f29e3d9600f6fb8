import numpy as np
import pytest

from cdfsl_bench.web.importance import importance

REST = {"abandonment": 0.0, "readout_weight": 0.0, "discard_ratio": 0.0} | {
    f"tau.{each}": 1.0 for each in range(12)
}


def test_a_blockwise_search_shows_the_block_that_moved_the_score():
    changes = [
        ({}, 58.7),
        ({"tau.11": 0.0}, 63.6),
        ({"tau.0": 0.3, "tau.1": 0.3, "abandonment": 0.8}, 30.0),
        ({"tau.11": 0.5}, 61.0),
        ({"tau.11": 0.0, "readout_weight": 0.5}, 62.6),
        ({"tau.11": 0.0, "readout_weight": 0.5, "discard_ratio": 0.5}, 62.4),
        *(
            ({"tau.11": 0.0, f"tau.{block}": tau}, 63.6 - tau / 3)
            for block in (10, 9, 8)
            for tau in (0.5, 1.5)
        ),
    ]
    found = importance(
        "blockwise", [(REST | change, score) for change, score in changes], [REST | {"tau.7": 2.0}]
    )
    assert next(iter(found.values)) == "tau.11"
    expected = {
        "tau.11": 4.9,
        "readout_weight": 1,
        "discard_ratio": 0.2,
        "tau.10": 0.5,
        "tau.9": 0.5,
        "tau.8": 0.5,
    }
    assert found.values == pytest.approx(expected)
    assert found.unmeasured == {
        "Never moved alone in a complete trial": ["abandonment", "tau.0", "tau.1", "tau.7"],
        "Not tried": [f"tau.{block}" for block in range(2, 7)],
    }


@pytest.mark.parametrize("sampler", ["blockwise", "tpe"])
def test_a_ratio_that_is_switched_off_explains_nothing(sampler):
    """The sampler drifts to high ratios while the score rises for another reason."""
    taus = np.repeat([1.0, 0.5, 0.0], 4)
    trials = [
        ({"tau.11": tau, "readout_weight": 0.0, "discard_ratio": 1 - tau}, 70 - 5 * tau) for tau in taus
    ]
    found = importance(sampler, trials, [])
    assert list(found.values) == ["tau.11"]
    assert found.unmeasured == {"Not tried": ["readout_weight", "discard_ratio"]}


def test_temperatures_fitted_by_gradient_count_as_one_parameter():
    rest, fitted = {"tau.0": 1.0, "tau.1": 1.0}, {"tau.0": [0.2, 1.4], "tau.1": [0.0, 2.0]}
    trials = [(rest | {"head": "lda"}, 70), (fitted | {"head": "lda"}, 74), (fitted | {"head": "cosine"}, 73)]
    assert importance("gradient", trials, []).values == pytest.approx({"fitted tau": 4, "head": 1})

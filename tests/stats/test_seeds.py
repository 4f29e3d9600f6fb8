import numpy as np
import pytest
from scipy import stats

from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import Estimate, average
from cdfsl_bench.stats.seeds import Replicates, paired, seed_differences


def steady(accuracies):
    """Scores without any noise but the seeds'."""
    return Replicates(
        {seed: Scores(np.full(9, each), np.full((24, 4), each)) for seed, each in accuracies.items()}
    )


def test_shared_seeds_give_the_paired_t_interval():
    ours, theirs = [71.0, 74.5, 69.0], [70.0, 72.0, 68.5]
    gap = paired(steady(dict(enumerate(ours))), steady(dict(reversed(list(enumerate(theirs))))))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert (gap.mean - gap.ci_data, gap.mean + gap.ci_data) == pytest.approx(tuple(expected))


def test_an_untrained_rival_gives_the_one_sample_interval():
    ours, theirs = steady({0: 71.0, 1: 74.5, 2: 69.0}), steady({None: 60.0})
    expected = stats.ttest_1samp([11, 14.5, 9], 0).confidence_interval()
    assert paired(ours, theirs).ci_data == pytest.approx((expected.high - expected.low) / 2)
    assert paired(theirs, ours).ci_data == pytest.approx(paired(ours, theirs).ci_data)
    assert seed_differences(ours, theirs) == [11, 14.5, 9]


def test_other_seeds_are_not_paired_and_are_no_bolder_than_welch():
    ours, theirs = steady({0: 71.0, 1: 74.5}), steady({2: 70.0, 3: 72.0, 4: 68.5})
    welch = stats.ttest_ind([71, 74.5], [70, 72, 68.5], equal_var=False).confidence_interval()
    assert paired(ours, theirs).ci_data >= (welch.high - welch.low) / 2
    assert seed_differences(ours, theirs) is None


def test_more_targets_do_not_average_away_the_luck_of_a_seed():
    assert average([Estimate(1, 0, 5, ci_seeds=4)] * 4).ci_data == pytest.approx(np.hypot(3 / 2, 4))

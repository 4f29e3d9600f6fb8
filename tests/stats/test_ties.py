import pytest

from cdfsl_bench.stats.intervals import Estimate
from cdfsl_bench.stats.ties import tie_groups


@pytest.mark.parametrize(
    ("means", "width", "groups"),
    [
        ([], 1, []),
        ([70, 90, 80], 1, [3, 1, 2]),
        ([80, 80], 0, [1, 1]),
        # Ties do not chain: 78.4 is within reach of 79.2, but not of the group's best.
        ([80, 79.2, 78.4, 77.6], 1, [1, 1, 2, 2]),
        ([90, 20], None, [1, 1]),
    ],
)
def test_a_group_is_the_rows_that_its_best_does_not_beat(means, width, groups):
    assert tie_groups(means, lambda a, b: Estimate(means[a] - means[b], 0, width)) == groups


def test_a_noisy_row_can_tie_with_the_best_above_a_steady_one():
    means, widths = [80, 79, 78], [0, 0.5, 3]
    assert tie_groups(means, lambda a, b: Estimate(means[a] - means[b], 0, widths[b])) == [1, 2, 1]

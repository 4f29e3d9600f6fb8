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


def test_groups_never_improve_down_the_table():
    means, widths = [80, 79, 78, 77], [0, 0.5, 0.5, 9]
    assert tie_groups(means, lambda a, b: Estimate(means[a] - means[b], 0, widths[b])) == [1, 2, 3, 3]

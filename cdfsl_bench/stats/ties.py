"""Which rows of a table the data can tell apart."""

from collections.abc import Callable, Sequence

from cdfsl_bench.stats.intervals import Estimate


def tie_groups(means: Sequence[float], compare: Callable[[int, int], Estimate]) -> list[int]:
    """Each row's group, from 1. A group is the best row left and the rows that it does not beat.

    `compare(a, b)` is the paired difference of row a minus row b.
    """
    groups = [0] * len(means)
    left = sorted(range(len(means)), key=lambda row: -means[row])
    while left:
        best, number = left[0], max(groups) + 1
        for row in left:
            if row == best or compare(best, row).sign <= 0:
                groups[row] = number
        left = [row for row in left if not groups[row]]
    return groups

"""Which rows of a table the data can tell apart."""

from collections.abc import Callable, Sequence

from cdfsl_bench.stats.intervals import Estimate


def tie_groups(means: Sequence[float], compare: Callable[[int, int], Estimate]) -> list[int]:
    """Each row's group, from 1. Going down, the first row that a group's best beats starts the next group.

    `compare(a, b)` is the paired difference of row a minus row b.
    """
    groups = [0] * len(means)
    best, number = None, 0
    for row in sorted(range(len(means)), key=lambda row: -means[row]):
        if best is None or compare(best, row).sign > 0:
            best, number = row, number + 1
        groups[row] = number
    return groups

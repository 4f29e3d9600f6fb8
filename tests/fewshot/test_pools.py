import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdfsl_bench.data.pools import cap, split_for_search
from tests.fewshot.synthetic import make_pool

class_sizes = st.lists(st.integers(2, 60), min_size=2, max_size=6)
seeds = st.integers(0, 2**32)


@given(class_sizes, st.integers(1, 300), seeds)
def test_the_halves_share_no_image_or_group_and_lose_none(counts, groups, seed):
    pool = make_pool(counts, np.random.default_rng(seed).integers(groups, size=sum(counts)))
    halves = split_for_search(pool, seed)
    assert not set(halves.search.groups) & set(halves.report.groups)
    assert sorted([*halves.search.digests, *halves.report.digests]) == sorted(pool.digests)


@given(class_sizes, seeds)
def test_without_groups_the_search_gets_half_of_each_class(counts, seed):
    assert split_for_search(make_pool(counts), seed).search.counts.tolist() == [n // 2 for n in counts]


@given(seeds)
def test_groups_within_a_class_leave_the_halves_at_most_one_group_apart(seed):
    labels = np.repeat(np.arange(3), 100)
    pool = make_pool([100] * 3, labels * 25 + np.random.default_rng(seed).integers(25, size=300))
    halves = split_for_search(pool, seed)
    assert abs(halves.search.counts - halves.report.counts).max() <= np.bincount(pool.groups).max()


@given(seeds)
def test_groups_across_classes_leave_the_halves_about_equal(seed):
    counts = np.array([600, 200, 60])
    pool = make_pool(counts, np.random.default_rng(seed).integers(250, size=860))
    assert abs(split_for_search(pool, seed).search.counts / counts - 0.5).max() < 0.06


def test_every_image_is_as_likely_in_either_half():
    pool = make_pool([20, 20], [*np.arange(30) // 3, *range(10, 20)])
    shares = np.mean(
        [np.isin(pool.digests, split_for_search(pool, s).search.digests) for s in range(400)], axis=0
    )
    assert shares == pytest.approx(0.5, abs=0.1)


def test_the_split_depends_on_who_belongs_together_and_not_on_group_numbers():
    groups = np.arange(40) // 2
    first, renamed, reseeded = (
        split_for_search(make_pool([20, 20], numbers), seed).search.key
        for numbers, seed in [(groups, 0), (99 - groups, 0), (groups, 1)]
    )
    assert first == renamed != reseeded


@given(class_sizes, st.integers(1, 70), seeds)
def test_a_cap_keeps_that_many_of_each_class(counts, per_class, seed):
    pool = make_pool(counts)
    assert pool.subset(cap(pool, per_class, seed)).counts.tolist() == [min(n, per_class) for n in counts]
    assert cap(pool, None, seed).all()


def test_a_cap_below_every_group_loses_no_class():
    pool = make_pool([70, 10], [*[0] * 40, *[1] * 30, *range(2, 12)])
    assert pool.subset(cap(pool, 5, 0)).counts.tolist() == [30, 5]

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cdfsl_bench.fewshot.episodes import draw_episodes, episodes_digest
from cdfsl_bench.fewshot.room import check_pool
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Sampling
from tests.fewshot.synthetic import make_pool

samplings = st.builds(
    Sampling,
    ways=st.integers(2, 6),
    shots=st.integers(1, 5),
    queries=st.integers(1, 6),
    episodes=st.just(20),
    seed=st.integers(0, 2**63 - 1),
    query_shares=st.sampled_from(["balanced", "dirichlet"]),
)


@given(samplings, st.lists(st.integers(0, 9), min_size=6, max_size=8))
def test_an_episode_has_distinct_classes_and_images_with_true_answers(sampling, spare):
    ordered = make_pool(sampling.images_needed(len(spare)) + np.array(spare)).labels
    labels = np.random.default_rng(0).permutation(ordered)
    drawn = draw_episodes(labels, sampling)
    assert drawn.support.shape == (20, sampling.ways, sampling.shots)
    for support, query, answers in zip(*vars(drawn).values(), strict=True):
        classes = labels[support[:, 0]]
        assert len(set(classes)) == sampling.ways
        assert len({*support.ravel(), *query}) == sampling.ways * (sampling.shots + sampling.queries)
        assert (labels[support] == classes[:, None]).all()
        assert (labels[query] == classes[answers]).all()


def test_classes_and_images_are_drawn_uniformly():
    labels = make_pool([4, 7, 30, 5]).labels
    drawn = draw_episodes(labels, Sampling(ways=2, shots=2, queries=2, episodes=20_000))
    first, second = labels[drawn.support[:, :, 0]].T
    assert stats.chisquare(np.unique(first * 4 + second, return_counts=True)[1]).pvalue > 0.001
    expected = 20_000 / 4 / np.bincount(labels)[labels]
    for place in (drawn.support[:, 0, 0], drawn.support[:, 1, 1], drawn.query[:, -1]):
        assert stats.chisquare(np.bincount(place), expected).pvalue > 0.001


@pytest.mark.parametrize("shares", ["balanced", "dirichlet"])
def test_fewer_episodes_are_a_prefix_of_more(shares):
    labels = make_pool([90] * 7).labels
    few, many = (
        draw_episodes(labels, Sampling(episodes=count, query_shares=shares)) for count in (1500, 3000)
    )
    assert all(map(np.array_equal, vars(few).values(), vars(many[:1500]).values()))


def test_seeds_and_streams_give_other_episodes():
    pool = make_pool([30] * 6)
    draws = [(0, 0), (0, 1), (1, 0), (1, 1)]
    digests = {
        draw_episodes(pool.labels, Sampling(episodes=2, seed=seed), stream).query.tobytes()
        for seed, stream in draws
    }
    assert len(digests) == 4


@pytest.mark.parametrize(
    ("shares", "digest"), [("balanced", "35bfccba97833c36"), ("dirichlet", "c4b6f7235e74fe94")]
)
def test_the_episodes_of_stored_results_never_change(shares, digest):
    pool = make_pool([80, 85, 90, 95, 100, 105])
    assert episodes_digest(pool, Sampling(episodes=50, query_shares=shares)) == digest


def test_query_shares_follow_dirichlet_2():
    sampling = Sampling(ways=4, shots=1, queries=100, episodes=1000, query_shares="dirichlet")
    answers = draw_episodes(make_pool([401] * 4).labels, sampling).answers
    for way in range(4):
        assert stats.kstest((answers == way).mean(axis=1), stats.beta(2, 6).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([20, 20, 20], "Lower --ways to 3"),
        ([20, 19, 20, 20, 20], r'(?s)"class1".* 19 images.*need 20.*--queries to 14.*cdfsl-bench fit'),
    ],
)
def test_a_pool_that_is_too_small_is_refused_with_the_way_out(counts, message):
    check_pool(make_pool([20] * 5), Sampling())
    with pytest.raises(InputError, match=message):
        check_pool(make_pool(counts), Sampling())

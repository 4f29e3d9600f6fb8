import tracemalloc

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestCentroid

from cdfsl_bench.fewshot import scoring
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes
from cdfsl_bench.fewshot.halves import episodes_to_score, stream_half_pools
from cdfsl_bench.fewshot.own_head import check_logits
from cdfsl_bench.fewshot.scoring import correct_queries, score
from cdfsl_bench.fewshot.span import PoolSpan
from cdfsl_bench.fewshot.tally import Tally
from cdfsl_bench.heads import HEADS
from cdfsl_bench.heads.prototype import prototype
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import HALVES
from tests.fewshot.synthetic import IMAGE_HEADS, make_features, make_pool

POOL = make_pool([80] * 6)
FEATURES = make_features(POOL.labels, dim=80, signal=0.3)
EPISODES = draw_episodes(POOL.labels, Sampling(episodes=60))


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("gram_images", [0, 3000])
def test_gram_and_plain_paths_equal_a_float64_loop(gram_images, shots, monkeypatch):
    monkeypatch.setattr(scoring, "GRAM_IMAGES", gram_images)
    monkeypatch.setitem(scoring.CHUNK_CELLS, "cpu", 50_000)
    drawn = draw_episodes(POOL.labels, Sampling(shots=shots, episodes=60, query_shares="dirichlet"))
    exact = FEATURES.double()
    expected = [
        cdist(exact[query], exact[support].mean(dim=1)).argmin(axis=1) == answers
        for support, query, answers in zip(drawn.support, drawn.query, drawn.answers, strict=True)
    ]
    np.testing.assert_array_equal(correct_queries(FEATURES, drawn, prototype), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda logits: logits.mT, r"\(60, 75, 5\) logits, not \(60, 5, 75\)"),
        (lambda logits: logits.numpy(), "not ndarray"),
        (lambda logits: None, "not NoneType"),
        (lambda logits: logits.index_fill(2, torch.tensor([3]), torch.nan), "NaN"),
    ],
)
def test_bad_logits_never_become_a_score(spoil, message):
    with pytest.raises(WorkError, match=message):
        check_logits(
            spoil(prototype(FEATURES[EPISODES.support], FEATURES[EPISODES.query])), (60, 75, 5), "mine"
        )


def test_per_class_accuracy_counts_each_query_for_its_true_class():
    guesses = (EPISODES.answers + POOL.labels[EPISODES.query] % 2) % 5
    tally = Tally(POOL)
    for part in (slice(20), slice(20, None)):
        tally.add(EPISODES[part], guesses[part])
    assert tally.per_class() == dict(zip(POOL.classes, [100, 0] * 3, strict=True))


def test_the_confusion_matrix_is_scikit_learns():
    guessed = []
    for support, query in zip(EPISODES.support, EPISODES.query, strict=True):
        rows = support.ravel()
        guessed += list(NearestCentroid().fit(FEATURES[rows], POOL.labels[rows]).predict(FEATURES[query]))
    expected = confusion_matrix(POOL.labels[EPISODES.query].ravel(), guessed)
    found = score(FEATURES, POOL, Sampling(episodes=len(EPISODES)), prototype)[1].confusion()
    assert [
        [found[true].get(guess, 0) for guess in POOL.classes] for true in POOL.classes
    ] == expected.tolist()
    assert expected.trace() < expected.sum()


def test_each_half_pool_is_another_half_of_whole_groups():
    pool = make_pool([20] * 5, groups=np.arange(100) // 2)
    drawn = Episodes.joined(stream_half_pools(pool, Sampling()))
    assert drawn.query.shape[1] == 5 * 5  # Ten images a class leave five queries.
    halves = {tuple(np.unique(half).tolist()) for half in drawn.query.reshape(HALVES, -1)}
    assert len(halves) == HALVES
    for half in map(list, halves):
        assert np.bincount(pool.labels[half]).tolist() == [10] * 5
        assert len(set(pool.groups[half])) == 25


def test_no_half_pools_where_a_half_leaves_no_query():
    assert list(stream_half_pools(make_pool([11, 40, 40, 40, 40]), Sampling(queries=5))) == []


@pytest.mark.parametrize("shots", [1, 2, 5])
def test_lda_from_the_pools_gram_matrix_is_lda(shots):
    drawn = draw_episodes(POOL.labels, Sampling(shots=shots, episodes=60, query_shares="dirichlet"))
    exact = HEADS["lda"](FEATURES.double()[drawn.support], FEATURES.double()[drawn.query])
    np.testing.assert_array_equal(
        correct_queries(FEATURES, drawn, HEADS["lda"]), exact.argmax(dim=-1).numpy() == drawn.answers
    )


def test_ten_times_the_episodes_take_no_more_memory():
    def peak(episodes):
        tracemalloc.start()
        score(FEATURES, POOL, Sampling(episodes=episodes), prototype)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(40_000)[0] < 1.5 * peak(4000)[0]


WIDE = make_features(POOL.labels, dim=700, signal=0.08)
# Early blocks' features are nearly one vector, and a class may hold one picture twice.
AWKWARD = {"plain": WIDE, "nearly-equal": WIDE + 30, "repeated": WIDE[np.arange(len(WIDE)) // 4 * 4]}


@pytest.mark.parametrize("features", AWKWARD)
@pytest.mark.parametrize(("shots", "gram_images"), [(1, 3000), (5, 3000), (5, 0)])
@pytest.mark.parametrize("head", [name for name in IMAGE_HEADS if name != "tim"])
def test_wide_features_get_the_labels_of_the_head_itself_in_float64(
    head, shots, gram_images, features, monkeypatch
):
    monkeypatch.setattr(scoring, "GRAM_IMAGES", gram_images)
    monkeypatch.setattr(scoring, "SHORT_ROWS", 0)
    drawn, exact = draw_episodes(POOL.labels, Sampling(shots=shots, episodes=12)), AWKWARD[features].double()
    expected = HEADS[head](exact[drawn.support], exact[drawn.query]).argmax(dim=-1).numpy()
    found = scoring.EpisodeScorer(AWKWARD[features], HEADS[head], queries=10**6).guesses(drawn)
    # Where all features are nearly equal, fp32 tips a few close calls, with or without the span.
    assert (found != expected).mean() <= (0.02 if features == "nearly-equal" else 0)


def test_the_span_keeps_every_length_and_angle():
    support, query = torch.from_numpy(EPISODES.support), torch.from_numpy(EPISODES.query)
    span, whole = PoolSpan(WIDE), torch.cat([WIDE[support.flatten(1)], WIDE[query]], dim=1)
    products = whole @ whole.mT
    for by_gram in (True, False):
        supports, queries = span.of_episodes(support, query, by_gram=by_gram)
        points = torch.cat([supports.flatten(1, 2), queries], dim=1)
        assert points.shape[-1] == 101
        torch.testing.assert_close(points @ points.mT, products, rtol=1e-4, atol=0)
    supports, queries = span.of_supports(support, query)
    torch.testing.assert_close(queries @ supports.flatten(1, 2).mT, products[:, 25:, :25], rtol=1e-4, atol=0)
    torch.testing.assert_close(queries.norm(dim=-1), whole[:, 25:].norm(dim=-1), rtol=1e-4, atol=0)


@pytest.mark.parametrize(("counts", "halves"), [([80] * 6, 9600), ([11, 40, 40, 40, 40], 0)])
def test_progress_counts_the_half_pools_too_in_small_steps(counts, halves):
    pool, sampling, heard = make_pool(counts), Sampling(episodes=100, queries=5), []
    score(make_features(pool.labels), pool, sampling, HEADS["cosine"], heard.append)
    assert sum(heard) == episodes_to_score(pool, sampling) == 100 + halves and max(heard) <= 400

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid

from cdfsl_bench import InputError
from cdfsl_bench.fewshot.episodes import episodes_of, make_protocol
from cdfsl_bench.fewshot.halves import stream_half_pools
from cdfsl_bench.fewshot.room import check_pool
from cdfsl_bench.fewshot.scoring import score
from cdfsl_bench.heads import HEADS
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import estimate
from tests.fewshot.synthetic import make_features, make_pool

POOL = make_pool([40, 60, 80, 100])
SPLIT = replace(POOL, splits=np.resize(["train", "test", "train", "test", "val"], len(POOL)))
EVERY = Sampling(ways="all", shots=4, queries="all", episodes=6)


@pytest.mark.parametrize("ways", [2, "all"])
def test_supports_come_from_train_and_every_test_image_of_their_classes_is_a_query(ways):
    for episode in episodes_of(SPLIT, EVERY.replace(ways=ways)):
        classes = SPLIT.labels[episode.support[0, :, 0]]
        assert set(SPLIT.splits[episode.support].ravel()) == {"train"} and len(set(classes)) == (
            2 if ways == 2 else 4
        )
        assert (
            episode.query[0].tolist()
            == np.flatnonzero((SPLIT.splits == "test") & np.isin(SPLIT.labels, classes)).tolist()
        )
        np.testing.assert_array_equal(classes[episode.answers], SPLIT.labels[episode.query])


def test_without_splits_every_other_image_is_a_query():
    for episode in episodes_of(POOL, EVERY):
        assert sorted([*episode.support.ravel(), *episode.query.ravel()]) == list(range(len(POOL)))


@pytest.mark.parametrize("pool", [POOL, SPLIT])
def test_groups_stay_apart_on_the_pool_and_on_its_halves(pool):
    pool, sampling = replace(pool, groups=np.arange(len(pool)) // 4), EVERY.replace(groups="apart", shots=2)
    episodes = [*episodes_of(pool, sampling), *stream_half_pools(pool, sampling)]
    assert len(episodes) == 6 + 24 * 20
    for each in episodes:
        assert not np.isin(pool.groups[each.query], pool.groups[each.support]).any()


def test_a_half_has_half_of_each_class_in_each_split():
    first = next(stream_half_pools(SPLIT, EVERY))
    assert np.bincount(SPLIT.labels[first.query[0]]).tolist() == [8, 12, 16, 20]


def test_accuracy_is_scikit_learns_on_the_test_split():
    features, test = make_features(SPLIT.labels), SPLIT.splits == "test"
    scores, _ = score(features, SPLIT, EVERY, HEADS["prototype"])
    rules = (
        NearestCentroid().fit(features[each.support.ravel()], SPLIT.labels[each.support.ravel()])
        for each in episodes_of(SPLIT, EVERY)
    )
    np.testing.assert_allclose(
        scores.episodes, [100 * each.score(features[test], SPLIT.labels[test]) for each in rules], rtol=1e-6
    )
    assert estimate(scores).ci_data > estimate(scores).ci_episodes > 0


def test_a_head_that_ignores_the_supports_has_the_test_splits_binomial_interval():
    pool = make_pool([400] * 4)
    pool = replace(pool, splits=np.resize(["train", "test"], len(pool)))
    guesses = np.where(np.random.default_rng(0).random(len(pool)) < 0.7, pool.labels, (pool.labels + 1) % 4)
    features = torch.eye(4)[np.where(pool.splits == "test", guesses, pool.labels)]
    found = [
        estimate(score(features, pool, EVERY.replace(seed=seed), HEADS["prototype"])[0]) for seed in range(6)
    ]
    assert max(each.ci_episodes for each in found) < 1e-4
    assert np.mean([each.ci_data for each in found]) == pytest.approx(
        207 * (0.7 * 0.3 / 800) ** 0.5, rel=0.15
    )


def test_another_split_of_the_same_images_is_other_episodes_only_with_all_queries():
    for sampling, count in ((EVERY, 2), (EVERY.replace(queries=5), 1)):
        assert len({make_protocol(pool, sampling, 16).episodes_key for pool in (POOL, SPLIT)}) == count


def test_splits_that_cannot_serve_are_refused():
    with pytest.raises(InputError, match="has 16 train images, and with all queries the 17 shots"):
        check_pool(SPLIT, EVERY.replace(shots=17))
    with pytest.raises(InputError, match="has no test image"):
        check_pool(replace(POOL, splits=np.where(POOL.labels < 2, "train", "test")), EVERY)
    with pytest.raises(InputError, match="ways: needs a whole number from 2 to 1000, or all"):
        Sampling.checked({"ways": "every"})
    assert list(stream_half_pools(SPLIT, EVERY.replace(shots=9))) == []

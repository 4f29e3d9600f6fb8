import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax, softmax
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestCentroid

from cdfsl_bench.classifier.linear import fit_head, logits_of
from cdfsl_bench.classifier.recipes import FITTING_HEADS
from cdfsl_bench.classifier.reports import measure
from cdfsl_bench.classifier.validation import Candidate, Validation
from cdfsl_bench.heads import HEADS
from tests.fewshot.synthetic import make_features, make_pool


def validation_of(counts, groups=None):
    pool = make_pool(counts, groups)
    return Validation(pool.labels, pool.groups, len(counts))


def search(validation, candidates):
    return validation.search(candidates, 0, validation.held_out(candidates[0]))


def features_of(validation, **shape):
    return make_features(validation.labels, **shape).numpy()


@pytest.mark.parametrize("ways", [2, 5])
@pytest.mark.parametrize("head", FITTING_HEADS)
def test_on_even_classes_a_fitted_head_is_the_episode_head(head, ways):
    features = make_features(np.repeat(np.arange(ways), 10)).unflatten(0, (ways, 10))
    support, query = features[:, :4], features[:, 4:].flatten(0, 1)
    fitted = fit_head(HEADS[head], support.flatten(0, 1).numpy(), np.repeat(np.arange(ways), 4), ways)
    expected = torch.log_softmax(HEADS[head](support[None], query[None])[0], dim=-1)
    np.testing.assert_allclose(log_softmax(logits_of(fitted, query.numpy()), axis=1), expected, atol=1e-3)


@pytest.mark.parametrize("head", FITTING_HEADS)
def test_a_small_class_is_not_drowned_by_a_large_one(head):
    labels = np.repeat([0, 1, 1], [200, 5, 200])
    features = make_features(labels).numpy()
    fitted = fit_head(HEADS[head], features[:205], labels[:205], 2)
    assert np.mean(logits_of(fitted, features[205:]).argmax(axis=1) == 1) > 0.75


def test_held_out_labels_are_those_of_scikit_learn():
    validation = validation_of([6, 30, 11])
    features = features_of(validation, signal=0.3)
    expected = cross_val_predict(NearestCentroid(), features, validation.labels, cv=validation.folds)
    np.testing.assert_array_equal(
        validation.held_out(Candidate(HEADS["prototype"], features)).argmax(axis=1), expected
    )


def test_near_copies_in_a_group_do_not_vouch_for_each_other():
    groups = np.arange(400) // 10
    features = np.random.default_rng(0).normal(size=(40, 200))[groups]
    accuracies = [
        np.mean(each.held_out(Candidate(HEADS["prototype"], features)).argmax(axis=1) == each.labels)
        for each in (validation_of([200, 200], groups), validation_of([200, 200]))
    ]
    assert accuracies[0] < 0.7 < 0.95 < accuracies[1]


@given(st.lists(st.integers(3, 7), min_size=2, max_size=4), st.integers(3, 8), st.integers(0, 99))
def test_groups_across_classes_still_give_every_image_one_fold(counts, groups, seed):
    validation = validation_of(counts, np.random.default_rng(seed).integers(groups, size=sum(counts)))
    assume(np.bincount(np.unique([validation.labels, validation.groups], axis=1)[0]).min() >= 2)
    assert sorted(np.concatenate([test for _, test in validation.folds])) == list(range(sum(counts)))
    for train, test in validation.folds:
        assert not set(validation.groups[train]) & set(validation.groups[test])
    verdict = search(
        validation, [Candidate(HEADS[head], features_of(validation)) for head in ("cosine", "prototype")]
    )
    assert 0 < validation.calibrate(verdict.logits)[0] < np.inf


@pytest.mark.parametrize("head", FITTING_HEADS)
def test_calibrated_probabilities_match_how_often_new_images_are_right(head):
    validation, labels = validation_of([40] * 5), np.repeat(np.arange(5), 1000)
    features, known = make_features(labels, signal=0.3).numpy(), np.arange(5000) % 1000 < 40
    factor, _ = validation.calibrate(validation.held_out(Candidate(HEADS[head], features[known])))
    shares = softmax(
        factor * logits_of(validation.fit(Candidate(HEADS[head], features[known])), features[~known]), axis=1
    )
    assert shares.max(axis=1).mean() == pytest.approx(
        np.mean(shares.argmax(axis=1) == labels[~known]), abs=0.07
    )


def test_a_few_images_without_a_mistake_give_no_certainty():
    validation = validation_of([4, 4])
    logits = 1000.0 * np.eye(2)[validation.labels]
    assert softmax(validation.calibrate(logits)[0] * logits[0])[0] == pytest.approx(0.95, abs=1e-3)


@pytest.mark.parametrize("right", [0, 13, 20])
@pytest.mark.parametrize("copies", [1, 3])
def test_the_interval_is_wilsons_over_groups(right, copies):
    validation = validation_of([10 * copies] * 2, np.arange(20 * copies) // copies)
    guesses = np.where(validation.groups < right, validation.labels, 1 - validation.labels)
    expected = np.multiply(stats.binomtest(right, 20).proportion_ci(method="wilson"), 100)
    assert measure("ab", validation.labels, guesses, validation.groups)["interval"] == pytest.approx(
        expected, abs=0.01
    )


def test_a_search_among_equals_keeps_the_plain_method():
    validation, random = validation_of([8] * 4), np.random.default_rng(0)
    centres = 0.3 * random.normal(size=(4, 32))[validation.labels]
    verdicts = [
        search(
            validation,
            [Candidate(HEADS["prototype"], centres + random.normal(size=(32, 32))) for _ in range(8)],
        )
        for _ in range(80)
    ]
    assert sum(verdict.best > 0 for verdict in verdicts) > 60
    # One search in twenty may be wrong.
    assert sum(verdict.real for verdict in verdicts) <= stats.binom.ppf(0.99, len(verdicts), 0.05)


def test_a_search_finds_a_real_gain():
    validation = validation_of([10] * 4)
    signals = [0.15, 0.15, 1, 0.15]
    verdict = search(
        validation,
        [
            Candidate(HEADS["cosine"], features_of(validation, signal=each, seed=seed))
            for seed, each in enumerate(signals)
        ],
    )
    assert (verdict.best, verdict.real) == (2, True) and verdict.gain > 30


def choose(validation, candidates):
    return validation.choose(candidates, [validation.held_out(each) for each in candidates])


def noise(random, images, count):
    return [Candidate(HEADS["prototype"], each) for each in random.normal(size=(count, images, 8))]


def test_choosing_among_guesses_reports_chance_and_not_the_luckiest():
    validation, random = validation_of([10, 10]), np.random.default_rng(0)
    reported, luckiest = [], []
    for _ in range(25):
        candidates = noise(random, 20, 6)
        best, logits = choose(validation, candidates)
        reported.append(np.mean(logits.argmax(axis=1) == validation.labels))
        luckiest.append(np.mean(validation.held_out(candidates[best]).argmax(axis=1) == validation.labels))
    assert np.mean(reported) < 0.56 < np.mean(luckiest)


def test_a_folds_labels_have_no_part_in_its_own_logits_not_even_through_the_choice():
    validation, random = validation_of([10, 10]), np.random.default_rng(0)
    fold = validation.folds[0][1]
    for _ in range(8):
        candidates = noise(random, 20, 4)
        before = choose(validation, candidates)[1][fold]
        validation.labels[fold] = 1 - validation.labels[fold]
        np.testing.assert_array_equal(choose(validation, candidates)[1][fold], before)


def test_scaled_channels_let_a_faint_signal_through_loud_noise():
    labels, random = np.arange(400) % 2, np.random.default_rng(0)
    features = random.normal(size=(400, 8)) * 3
    features[:, 0], features[:, 1] = labels + random.normal(size=400) / 10, 7
    plain, scaled = (
        np.mean(
            logits_of(fit_head(HEADS["prototype"], features[:20], labels[:20], 2, scale), features).argmax(1)
            == labels
        )
        for scale in (False, True)
    )
    assert plain < 0.6 and scaled > 0.8


def test_an_interval_from_folds_reaches_up_as_far_as_a_third_of_the_images_would():
    labels = np.zeros(60, int)
    interval = measure("ab", labels, (np.arange(60) >= 45).astype(int), np.arange(60), from_folds=True)[
        "interval"
    ]
    whole, third = (stats.binomtest(3 * size // 4, size).proportion_ci(method="wilson") for size in (60, 20))
    assert interval == pytest.approx((100 * whole.low, 100 * third.high), abs=0.01)


@pytest.mark.parametrize("head", ["lda", "cosine"])
@pytest.mark.parametrize("classes", [2, 8])
def test_with_two_images_a_class_the_accuracy_is_still_that_of_the_choice(classes, head):
    validation = validation_of([2] * classes)
    blind = np.random.default_rng(0).normal(size=(2 * classes, 8))
    sighted = Candidate(HEADS["cosine"], features_of(validation, signal=5))
    best, logits = choose(validation, [Candidate(HEADS[head], blind), sighted])
    assert best == 1 and not np.isnan(logits).any()
    assert classes == 2 or np.mean(logits.argmax(axis=1) == validation.labels) > 0.9

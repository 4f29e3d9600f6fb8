import numpy as np
import pytest
import torch
from easyfsl.methods import TIM, PrototypicalNetworks
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from cdfsl_bench import InputError
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.fewshot.scoring import EpisodeScorer, correct_queries
from cdfsl_bench.heads import HEADS
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Sampling
from tests.fewshot.synthetic import IMAGE_HEADS, make_features


def episodes_of(ways=5, shots=5, **shape):
    labels = np.repeat(np.arange(ways + 2), shots + 20)
    features = make_features(labels, **shape)
    drawn = draw_episodes(labels, Sampling(ways=ways, shots=shots, queries=6, episodes=3))
    return features[drawn.support], features[drawn.query]


def flat(support):
    ways, shots, _ = support.shape
    return support.flatten(0, 1), torch.arange(ways).repeat_interleave(shots)


def test_options_at_their_default_leave_a_heads_key_as_it_is(tiny_method):
    plain, usual, other = (
        tiny_method.replace(head=head)
        for head in (
            "lda",
            {"use": "lda", "shrinkage": 0.3, "text_weight": 0},
            {"use": "lda", "shrinkage": 1},
        )
    )
    assert (
        plain.key == usual.key != other.key == tiny_method.replace(head={"use": "lda", "shrinkage": 1.0}).key
    )
    assert Method.model_validate(other.model_dump(mode="json")).key == other.key


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"use": "lda", "shrink": 1}, "It has: shrinkage, text_weight"),
        ({"use": "cosine", "shrinkage": 1}, "It takes none"),
        ({"use": "lda", "shrinkage": -1}, "needs a number from 0 to 1000"),
        ({"use": "lda", "shrinkage": True}, "needs a number"),
        ({"use": "tim", "steps": 2.5}, "needs a whole number"),
    ],
)
def test_an_option_that_a_head_cannot_take_is_refused(tiny_method, head, message):
    with pytest.raises(InputError, match=message):
        tiny_method.replace(head=head)


@pytest.mark.parametrize(
    ("head", "options", "same_as"),
    [
        ("lda", {"shrinkage": 1000}, "prototype"),
        ("soft-kmeans", {"rounds": 0}, "centered"),
    ],
)
@pytest.mark.parametrize("asked", [1, 10**7])
def test_an_option_reaches_its_head_on_every_path(head, options, same_as, asked):
    labels = np.repeat(np.arange(6), 30)
    features, episodes = make_features(labels), draw_episodes(labels, Sampling(episodes=40))
    usual, changed, expected = (
        EpisodeScorer(features, each, asked).guesses(episodes)
        for each in (HEADS[head], HEADS[head].with_options(options), HEADS[same_as])
    )
    assert (changed != expected).mean() < 0.005 < (usual != expected).mean()


@pytest.mark.parametrize("c", [0.1, 20])
def test_logistic_takes_scikit_learns_c(c):
    support, query = episodes_of(shots=5)
    points, labels = flat(support[0])
    expected = (
        LogisticRegression(C=c, tol=1e-8).fit(normalize(points), labels).predict_proba(normalize(query[0]))
    )
    found = HEADS["logistic"].with_options({"c": c})(support, query)[0].softmax(dim=1)
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize(("ways", "shots"), [(2, 1), (2, 50), (3, 8), (5, 1), (5, 5), (5, 50), (20, 20)])
@pytest.mark.parametrize(("signal", "offset", "dim"), [(0.5, 1, 32), (5, 0, 32), (1, 0, 3)])
def test_logistic_agrees_with_scikit_learn(ways, shots, signal, offset, dim):
    supports, queries = episodes_of(ways, shots, signal=signal, offset=offset, dim=dim)
    for support, query, ours in zip(supports, queries, HEADS["logistic"](supports, queries), strict=True):
        points, labels = flat(support.double())
        model = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-10).fit(normalize(points), labels)
        expected = model.predict_proba(normalize(query.double()))
        np.testing.assert_allclose(ours.softmax(dim=-1), expected, atol=2e-4)


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("head", ["prototype", "cosine", "simpleshot"])
def test_nearest_mean_heads_agree_with_easyfsl(head, shots):
    supports, queries = episodes_of(shots=shots)
    for support, query, ours in zip(supports, queries, HEADS[head](supports, queries), strict=True):
        reference = PrototypicalNetworks(
            feature_centering=support.mean(dim=(0, 1)) if head == "simpleshot" else None,
            feature_normalization=None if head == "prototype" else 2,
        )
        reference.process_support_set(*flat(support))
        expected = (-reference(query).square()).log_softmax(dim=-1)
        torch.testing.assert_close(ours.log_softmax(dim=-1), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("shots", [1, 5])
def test_tim_agrees_with_easyfsl(shots):
    supports, queries = (part.double() for part in episodes_of(shots=shots))
    for support, query, ours in zip(supports, queries, HEADS["tim"](supports, queries), strict=True):
        reference = TIM(fine_tuning_lr=1e-3, conditional_entropy_weight=0.5, feature_normalization=2)
        reference.process_support_set(*flat(support))
        torch.testing.assert_close(ours, 10 * reference(query), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("head", "rounds", "sharpness"), [("centered", 0, 1), ("soft-kmeans", 30, 20)])
def test_centred_heads_follow_their_definition(head, rounds, sharpness):
    supports, queries = (part.double() for part in episodes_of())
    for support, query, ours in zip(supports, queries, HEADS[head](supports, queries), strict=True):
        centre = normalize(query).mean(axis=0)
        classes = [normalize(normalize(shots) - centre) for shots in support]
        points = normalize(normalize(query) - centre)
        shares = np.zeros((len(points), len(classes)))
        for _ in range(rounds + 1):
            means = [
                np.average([*shots, *points], axis=0, weights=[*[1] * len(shots), *share])
                for shots, share in zip(classes, shares.T, strict=True)
            ]
            shares = softmax(-sharpness * cdist(points, means, "sqeuclidean"), axis=1)
        np.testing.assert_allclose(ours.softmax(dim=-1), shares, atol=1e-8)


@pytest.mark.parametrize("head", IMAGE_HEADS)
def test_only_transductive_heads_look_at_other_queries(head):
    support, query = episodes_of()
    alone, together = HEADS[head](support, query[:, :1]), HEADS[head](support, query)[:, :1]
    assert torch.allclose(alone, together, atol=1e-4) == (not HEADS[head].transductive)


@pytest.mark.parametrize("head", IMAGE_HEADS)
def test_episodes_of_a_batch_do_not_touch_each_other_or_their_input(head):
    support, query = episodes_of()
    before = support.clone(), query.clone()
    together = HEADS[head](support, query)
    torch.testing.assert_close(HEADS[head](support[1:2], query[1:2]), together[1:2], atol=1e-3, rtol=0)
    assert torch.equal(support, before[0]) and torch.equal(query, before[1])


@pytest.mark.parametrize("head", IMAGE_HEADS)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_features_give_finite_logits(head, value):
    assert HEADS[head](torch.full((2, 3, 2, 8), value), torch.full((2, 4, 8), value)).isfinite().all()


@pytest.mark.parametrize("head", IMAGE_HEADS)
@pytest.mark.parametrize("shares", ["balanced", "dirichlet"])
def test_shuffled_labels_give_chance(head, shares):
    labels = np.repeat(np.arange(6), 1000)
    features, sampling = make_features(labels, signal=0.6), Sampling(episodes=200, query_shares=shares)
    shuffled = np.random.default_rng(0).permutation(labels)
    assert correct_queries(features, draw_episodes(labels, sampling), HEADS[head]).mean() > 0.7
    assert correct_queries(features, draw_episodes(shuffled, sampling), HEADS[head]).mean() == pytest.approx(
        0.2, abs=0.015
    )


@pytest.mark.parametrize(("shots", "dim"), [(2, 64), (5, 64), (20, 8)])
def test_lda_agrees_with_the_inverse_of_the_full_covariance(shots, dim):
    supports, queries = episodes_of(shots=shots, dim=dim)
    for support, query, ours in zip(
        supports.double().numpy(), queries.double().numpy(), HEADS["lda"](supports, queries), strict=True
    ):
        means = support.mean(axis=1)
        residuals = (support - means[:, None]).reshape(-1, dim)
        ridge = 0.3 * np.trace(residuals.T @ residuals) / len(residuals)
        inverse = np.linalg.inv(residuals.T @ residuals + ridge * np.eye(dim))
        expected = 2 * ridge * (query @ inverse @ means.T - np.diag(means @ inverse @ means.T) / 2)
        np.testing.assert_allclose(ours - ours[:, :1], expected - expected[:, :1], atol=2e-3)


def test_with_one_shot_lda_is_the_prototype_head():
    ours, expected = (HEADS[head](*episodes_of(shots=1)).log_softmax(dim=-1) for head in ("lda", "prototype"))
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shots", [1, 5])
def test_reap_normalises_centres_on_the_supports_and_normalises_again(shots):
    supports, queries = (part.double() for part in episodes_of(shots=shots))
    for support, query, ours in zip(supports, queries, HEADS["reap"](supports, queries), strict=True):
        centre = normalize(support.flatten(0, 1)).mean(axis=0)
        means = [normalize(normalize(each) - centre).mean(axis=0) for each in support]
        expected = softmax(-cdist(normalize(normalize(query) - centre), means, "sqeuclidean"), axis=1)
        np.testing.assert_allclose(ours.softmax(dim=-1), expected, atol=1e-8)

"""A user's head gets nothing from the order of its queries, and is ranked as the kind that it is."""

import numpy as np
import pytest
import torch

from cdfsl_bench import evaluate
from cdfsl_bench.fewshot import episodes, scoring
from cdfsl_bench.fewshot.scoring import find_head, score
from cdfsl_bench.heads import HEADS
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.plugins import Plugin, resolve_plugin, resolve_shuffled
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.sweep.running.scorer import Scorer
from tests.fewshot.synthetic import make_features, make_pool

POOL = make_pool([170] * 6)
FEATURES = make_features(POOL.labels, signal=0.3)
SOURCE = """
import torch
from torch.nn.functional import one_hot

from cdfsl_bench.heads import HEADS
from cdfsl_bench.heads.prototype import prototype


def position(support, query):
    (count, queries, _), ways = query.shape, support.shape[1]
    return one_hot(torch.arange(queries) * ways // queries).float().expand(count, -1, -1)


def built_in(support, query, name):
    return HEADS[name](support, query)


class Declared:
    transductive = True

    def __init__(self, name):
        self.head = HEADS[name]

    def __call__(self, support, query):
        return self.head(support, query)


class SetsItself:
    def __init__(self):
        self.transductive = True

    def __call__(self, support, query):
        return HEADS["centered"](support, query)


def in_order(support, query):
    return prototype(support, query - query.cumsum(dim=1) / query.shape[1])


in_order.transductive = True


def hard_labels(support, query):
    return one_hot(HEADS["soft-kmeans"](support, query).argmax(dim=-1), support.shape[1])


def across_episodes(support, query):
    centre = query.mean(dim=0, keepdim=True)
    return prototype(support, query - centre + support.mean())


def noisy(support, query):
    return prototype(support, query + torch.randn_like(query))


class OwnNoise:
    generator = torch.Generator()

    def __call__(self, support, query):
        return prototype(support, query + torch.randn(query.shape, generator=self.generator))


def in_place(support, query):
    return prototype(support.mul_(2), query.mul_(2))
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return lambda which, **keywords: find_head(
        resolve_shuffled({"use": f"mine:{which}"} | keywords, tmp_path)
    )


def accuracies(head, features=FEATURES, **sampling):
    return score(features, POOL, Sampling(episodes=200, **sampling), head)[0]


@pytest.mark.parametrize("shares", ["balanced", "dirichlet"])
def test_a_head_that_answers_by_position_gets_chance_on_the_pool_and_its_halves(own, shares):
    scores = accuracies(own("position"), query_shares=shares)
    assert scores.episodes.mean() == pytest.approx(20, abs=1.5)
    assert scores.halves.mean() == pytest.approx(20, abs=1.5)


def test_it_gets_chance_in_evaluate_and_in_a_trial(own, tmp_path, tiny_model, workdir, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"model": tiny_model, "image_size": 16, "head": "mine:position"}
    record = evaluate("digits", workdir=workdir.root, episodes=200, quiet=True, **options)
    assert record["accuracy"] == pytest.approx(20, abs=1.5)
    method = Builder(workdir, tmp_path).build(options)
    in_trial = Scorer(None).accuracy(method, lambda _: FEATURES, POOL, [Sampling(episodes=200)])
    assert in_trial == pytest.approx(20, abs=1.5)


def test_an_order_learnt_in_one_chunk_is_of_no_use_in_the_next(monkeypatch):
    monkeypatch.setitem(scoring.CHUNK_CELLS, "cpu", 1)
    learnt = []

    def head(support, query):
        learnt.append(HEADS["prototype"](support, query))
        return learnt[0]

    scores = accuracies(head, make_features(POOL.labels, signal=10))
    assert scores.episodes[0] == 100
    assert scores.episodes[1:].mean() == pytest.approx(20, abs=1.5)


def test_orders_learnt_in_one_trial_are_of_no_use_in_the_next():
    learnt = []

    def learn(support, query):
        learnt.append(HEADS["prototype"](support, query))
        return learnt[-1]

    assert accuracies(learn, make_features(POOL.labels, signal=10)).episodes.mean() == 100
    assert accuracies(lambda support, query: learnt.pop(0)).episodes.mean() == pytest.approx(20, abs=1.5)


@pytest.mark.parametrize(("which", "name"), [("built_in", "cosine"), ("Declared", "centered")])
def test_an_honest_head_scores_as_the_built_in_one(own, which, name):
    mine, theirs = (
        accuracies(head, query_shares="dirichlet") for head in (own(which, name=name), HEADS[name])
    )
    np.testing.assert_array_equal(mine.episodes, theirs.episodes)


def test_a_head_that_takes_queries_in_turn_scores_the_same_in_any_chunks(own, monkeypatch):
    before = accuracies(own("in_order"))
    monkeypatch.setitem(scoring.CHUNK_CELLS, "cpu", 30_000)
    monkeypatch.setattr(episodes, "CHUNK_CELLS", 3000)
    np.testing.assert_array_equal(accuracies(own("in_order")).episodes, before.episodes)


@pytest.mark.parametrize(
    "written",
    [
        *({"which": "built_in", "name": name} for name in ("centered", "soft-kmeans", "tim")),
        {"which": "hard_labels"},
        {"which": "across_episodes"},
    ],
    ids=str,
)
def test_a_head_that_uses_the_other_queries_must_say_so(own, written):
    with pytest.raises(WorkError, match="transductive = True"):
        accuracies(own(**written))


def test_an_instance_can_say_so(own, tmp_path):
    assert resolve_shuffled("mine:SetsItself", tmp_path).transductive


@pytest.mark.parametrize(
    "written",
    [
        *({"which": "built_in", "name": name} for name in ("prototype", "simpleshot", "logistic", "lda")),
        *({"which": which} for which in ("noisy", "OwnNoise", "in_place")),
    ],
    ids=str,
)
def test_an_inductive_head_is_let_through(own, written):
    assert accuracies(own(**written)).episodes.mean() > 30


def test_the_check_adds_few_episodes_to_a_heads_work(own, monkeypatch):
    head, counts = own("built_in", name="prototype"), []
    monkeypatch.setattr(head, "_head", lambda *both: counts.append(len(both[0])) or HEADS["prototype"](*both))
    head(torch.randn(200, 5, 5, 8), torch.randn(200, 75, 8))
    assert 200 < sum(counts) <= 212


def test_a_head_that_draws_repeats_its_result(own):
    first = accuracies(own("noisy"))
    torch.rand(1)
    np.testing.assert_array_equal(accuracies(own("noisy")).episodes, first.episodes)


def test_a_head_stored_with_sorted_queries_keeps_its_key_and_is_not_reused(tmp_path):
    (tmp_path / "old.py").write_text("def head(support, query): ...\n")
    stored = Plugin.model_validate(
        {"name": "old:head", "digest": "347d1f0ac57e4d6e5f89a1b9ff7e414a", "folder": "/gone"}
    )
    assert stored.key == resolve_plugin("old:head", tmp_path).key == "e04b7f17f52e1c51e44acaf2319f0405"
    assert resolve_shuffled("old:head", tmp_path).key != stored.key


def test_a_new_method_has_the_key_of_a_shuffled_head(own, tmp_path, tiny_model, workdir):
    method = Builder(workdir, tmp_path).build(
        {"model": tiny_model, "image_size": 16, "head": "mine:position"}
    )
    assert method.head.key == resolve_shuffled("mine:position", tmp_path).key

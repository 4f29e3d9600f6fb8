from dataclasses import replace

import numpy as np
import pytest
import torch

from cdfsl_bench.fewshot import neighbours
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.fewshot.neighbours import fit_neighbours
from cdfsl_bench.fewshot.placing import fit_metric
from cdfsl_bench.fewshot.scoring import correct_queries
from cdfsl_bench.heads import HEADS
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.features import Metric
from cdfsl_bench.records.protocol import Sampling
from tests.fewshot.synthetic import make_features, make_pool

LABELS = np.arange(300) % 5
FEATURES = make_features(LABELS, signal=0.7)
POOL, NEW = FEATURES[:150], FEATURES[150:]
UNLABELLED = Metric(
    pool="", images=0, data=Data(data="x"), selection="all", seed=0, images_per_class=0, labelled=False
)


def unit(points):
    return points / np.linalg.norm(points, axis=-1, keepdims=True)


def by_the_manual(pool, new, groups):
    """One view, in float64, with a loop and a matrix inverse's root."""
    pool, new = unit(pool.double().numpy()), unit(new.double().numpy())
    deviations = pool.std(axis=0, ddof=1)
    pool, new = ((each - pool.mean(axis=0)) / (deviations + 0.1 * deviations.mean()) for each in (pool, new))

    def others(points):
        return [
            [j for j in np.argsort(-points @ point) if groups[j] != group][:5]
            for point, group in zip(points, groups, strict=True)
        ]

    anchors = unit(pool)
    for _ in range(2):
        residuals = pool - pool[others(anchors)].mean(axis=1)
        scatter = residuals.T @ residuals
        values, vectors = np.linalg.eigh(scatter + 0.003 * np.trace(scatter) * np.eye(len(scatter)))
        root = vectors / np.sqrt(values) @ vectors.T
        anchors = unit(pool @ root)
    smoothed, points = (anchors + anchors[others(anchors)].mean(axis=1)) / 2, unit(new @ root)
    return unit(0.6 * points + 0.4 * smoothed[np.argsort(-points @ anchors.T)[:, :5]].mean(axis=1))


def test_it_agrees_with_the_formulas_in_float64():
    groups = np.arange(150) // 3
    ours, expected = fit_neighbours([POOL], groups)(NEW).numpy(), by_the_manual(POOL, NEW, groups)
    np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-4)


def one_shot(features, labels):
    return correct_queries(
        features, draw_episodes(labels, Sampling(shots=1, episodes=300)), HEADS["lda"]
    ).mean()


def test_it_gains_on_real_classes_and_gives_chance_on_meaningless_ones():
    placed = fit_neighbours([POOL[:, :16], POOL], np.arange(150))(NEW[:, :16], NEW)
    assert one_shot(placed, LABELS[150:]) > one_shot(NEW, LABELS[150:]) + 0.05
    assert one_shot(placed, np.random.default_rng(0).permutation(LABELS[150:])) == pytest.approx(
        0.2, abs=0.02
    )


@pytest.mark.parametrize("most", [150, 40])
def test_the_pools_labels_and_the_order_that_they_give_change_nothing(most, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_IMAGES", most)
    pool, order = make_pool([30] * 5), np.random.default_rng(0).permutation(150)
    relabelled = replace(pool, digests=pool.digests[order], groups=pool.groups[order])
    first, second = fit_metric(UNLABELLED, [POOL], pool), fit_metric(UNLABELLED, [POOL[order]], relabelled)
    assert first(NEW).equal(second(NEW)) and len(first.anchors) == most


def test_each_image_is_placed_on_its_own():
    metric = fit_neighbours([POOL], np.arange(150))
    torch.testing.assert_close(metric(NEW[:1]), metric(NEW)[:1])


@pytest.mark.parametrize(
    ("pool", "groups"), [(POOL[:3], [0, 1, 2]), (POOL[:20], [0] * 20), (POOL[:1].repeat(9, 1), range(9))]
)
def test_a_pool_with_few_or_equal_images_gives_finite_features(pool, groups):
    assert fit_neighbours([pool], np.array(groups))(NEW).isfinite().all()

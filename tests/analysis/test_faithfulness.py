import dataclasses
import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from cdfsl_bench.analysis.faithfulness import (
    Queries,
    centre_first,
    draw_queries,
    report_faithfulness,
    search_faithfulness,
)
from cdfsl_bench.analysis.overlays import sweep_overlays
from cdfsl_bench.data import load_pixels
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Readout
from cdfsl_bench.records.protocol import Sampling

SAMPLING = Sampling(ways=2, shots=2)
TUNED = Readout(fusion="min", discard_ratio=0.5)


def test_faithfulness_is_the_area_between_two_curves_drawn_patch_by_patch(evaluator, tiny_method, pool):
    support, chosen, classes = draw_queries(pool, SAMPLING, 3)
    pixels = torch.tensor(load_pixels(pool, Preprocessing(size=16), evaluator.workdir.cache))
    vit, fill = evaluator.extractor(tiny_method).vit, torch.tensor([124, 116, 104], dtype=torch.uint8)
    importance = np.random.default_rng(0).random((3, 4, 4))

    def area(start, end, order, prototypes):
        image, curve = start.clone(), []
        for done in range(17):
            if done % 2 == 0:
                curve.append((-(vit(image[None]) - prototypes).square().sum(dim=1)).softmax(dim=0)[0].item())
            if done < 16:
                down, across = (slice(4 * at, 4 * at + 4) for at in divmod(order[done], 4))
                image[down, across] = end[down, across]
        return np.trapezoid(curve, dx=1 / 8)

    expected = []
    for index, ways, values in zip(chosen, classes, importance, strict=True):
        prototypes = torch.stack([vit(pixels[support & (pool.labels == way)]).mean(dim=0) for way in ways])
        whole, empty, order = pixels[index], fill.expand(16, 16, 3), np.argsort(-values.ravel())
        expected.append(area(empty, whole, order, prototypes) - area(whole, empty, order, prototypes))
    scores = Queries(evaluator, tiny_method, pool, SAMPLING, 3).faithfulness(importance)
    assert np.abs(expected).max() > 0.02
    assert scores == pytest.approx(expected, abs=1e-4)


def test_queries_are_distinct_and_share_no_group_with_supports(pool):
    pool = dataclasses.replace(pool, groups=np.arange(len(pool)) // 2)
    support, chosen, classes = draw_queries(pool, SAMPLING, 1000)
    assert len(set(chosen)) == len(chosen) == 18
    assert not set(pool.groups[support]) & set(pool.groups[chosen])
    assert (classes[:, 0] == pool.labels[chosen]).all()
    assert (classes[:, 0] != classes[:, 1]).all()


def test_a_pool_of_one_patient_a_class_is_refused(pool):
    with pytest.raises(InputError, match="too few separate patients"):
        draw_queries(dataclasses.replace(pool, groups=pool.labels), SAMPLING, 10)


def test_a_flat_map_scores_as_the_random_order(evaluator, tiny_method, pool):
    queries = Queries(evaluator, tiny_method, pool, SAMPLING, 4)
    assert (queries.faithfulness(np.zeros((4, 4, 4))) == queries.faithfulness(queries.random_map)).all()


def test_centre_first_starts_in_the_middle_and_ends_in_the_corners():
    order = np.argsort(-centre_first((1, 4, 4)).ravel())
    assert (set(order[:4]), set(order[-4:])) == ({5, 6, 9, 10}, {0, 3, 12, 15})


def test_the_report_agrees_with_the_search_and_a_paired_t_interval(evaluator, tiny_method, pool):
    report = report_faithfulness(evaluator, tiny_method, TUNED, pool, SAMPLING, 10, "patterns")
    tuned, default, _, random = report.content["table"]["rows"]
    for row, readout in ((tuned, TUNED), (default, Readout())):
        assert row[1] == round(search_faithfulness(evaluator, tiny_method, readout, pool, SAMPLING, 10), 3)
    assert tuned[1] != default[1]
    queries = Queries(evaluator, tiny_method, pool, SAMPLING, 10)
    paired = stats.ttest_rel(
        queries.faithfulness(queries.rollout(TUNED)), queries.faithfulness(queries.random_map)
    )
    assert (tuned[3] - tuned[4], tuned[3] + tuned[4]) == pytest.approx(paired.confidence_interval(), abs=1e-3)
    assert random[3:] == [None, None]


def test_overlays_show_each_class_and_change_with_the_method(evaluator, tiny_method, pool):
    after = tiny_method.replace(adjustment={"tau": {0: 0, 2: 0}})
    overlays = sweep_overlays(evaluator, tiny_method, after, pool, "patterns")
    assert [each.name for each in overlays] == ["patterns/0", "patterns/1", "patterns/2"]
    assert "class class2" in overlays[2].content["caption"]
    same = sweep_overlays(evaluator, tiny_method, tiny_method, pool, "patterns")
    one, other = (np.array(Image.open(io.BytesIO(each[0].png))) for each in (overlays, same))
    changed = np.flatnonzero((one != other).any(axis=(0, 2)))
    assert changed.min() > one.shape[1] * 0.6

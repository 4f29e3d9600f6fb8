"""Keeping a patient's images, and copies of one photo, on one side of an episode."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cdfsl_bench import evaluate
from cdfsl_bench.fewshot.episodes import draw_episodes
from cdfsl_bench.fewshot.groups import group_notes, with_groups
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Sampling
from tests.fewshot.synthetic import make_pool

APART = Sampling(episodes=40, groups="apart")
PATIENTS = make_pool([20] * 5, np.arange(100) // 4)


@given(st.integers(2, 30), st.booleans(), st.sampled_from(["balanced", "dirichlet"]), st.integers(0, 99))
def test_no_query_shares_a_group_with_a_support(count, across_classes, shares, seed):
    pool = make_pool([30, 31, 40, 33])
    groups = np.random.default_rng(seed).permutation(len(pool)) % count + count * pool.labels * (
        not across_classes
    )
    if across_classes:
        groups = np.arange(len(pool)) % count  # As where each subject appears in every class.
    sampling = APART.replace(ways=3, shots=4, queries=6, seed=seed, query_shares=shares)
    drawn = draw_episodes(pool.labels, sampling, groups=groups)
    for support, query, answers in zip(drawn.support, drawn.query, drawn.answers, strict=True):
        assert not set(groups[support.ravel()]) & set(groups[query])
        assert (pool.labels[query] == pool.labels[support[:, 0]][answers]).all()
        assert (pool.labels[support] == pool.labels[support[:, :1]]).all() and len(set(support.ravel())) == 12


def test_episodes_without_a_clash_stay_and_fewer_are_a_prefix_of_more():
    pool = make_pool([60] * 6, np.maximum(np.arange(360), 3))
    plain, few, many = (
        draw_episodes(pool.labels, APART.replace(**each), groups=pool.groups)
        for each in ({"groups": "ignored", "episodes": 3000}, {"episodes": 1500}, {"episodes": 3000})
    )
    clashes = (plain.support < 4).any(axis=(1, 2)) & (plain.query < 4).any(axis=1)
    np.testing.assert_array_equal((plain.query != many.query).any(axis=1), clashes)
    np.testing.assert_array_equal(few.query, many.query[:1500])
    assert all(len(set(query)) == 75 for query in many.query)


def test_the_benchmark_sets_keep_the_published_protocol_and_say_what_it_lets_through():
    benchmark = replace(PATIENTS, benchmark=True)
    found = [
        with_groups(Sampling(), *each).groups
        for each in [
            (PATIENTS, "auto"),
            (benchmark, "auto"),
            (benchmark, "apart"),
            (make_pool([20] * 5), "apart"),
        ]
    ]
    assert found == ["apart", "ignored", "apart", "ignored"]
    # A query's three mates all miss the five supports with a chance of 14 * 13 * 12 / (19 * 18 * 17).
    [note] = group_notes(benchmark, Sampling())
    assert int(note.split("%")[0][-2:]) == pytest.approx(62.4, abs=1) and "--groups apart" in note


def test_a_class_that_is_one_group_is_refused_unless_groups_are_ignored():
    pool = make_pool([20] * 5, np.minimum(np.arange(100), 80))
    with pytest.raises(InputError, match=r'(?s)all 20 images of class "class4".*--groups ignored'):
        with_groups(Sampling(), pool, "auto")
    assert "20% of the queries share" in group_notes(pool, with_groups(Sampling(), pool, "ignored"))[0]


def test_classes_that_share_groups_are_kept_apart_where_that_can_be_done():
    chain = make_pool([20] * 3, np.repeat([0, 1, 1, 2, 2, 3], 10))
    drawn = draw_episodes(chain.labels, APART.replace(ways=3), groups=chain.groups)
    for support, query in zip(drawn.support, drawn.query, strict=True):
        assert not set(chain.groups[support.ravel()]) & set(chain.groups[query])
    # Of three groups in a ring, two are on one side, and some class has only those.
    ring = make_pool([20] * 3, np.repeat([0, 1, 1, 2, 2, 0], 10))
    with pytest.raises(InputError, match="--groups ignored"):
        draw_episodes(ring.labels, APART.replace(ways=3), groups=ring.groups)


def test_labels_that_mean_nothing_score_chance_although_patients_look_alike(tmp_path, tiny_model, workdir):
    random, rows = np.random.default_rng(0), ["file,label,patient_id"]
    for patient in range(25):
        picture = random.integers(0, 248, (4, 4, 3))
        for copy in range(8):
            Image.fromarray((picture + copy).astype(np.uint8)).save(tmp_path / f"{patient}-{copy}.png")
            rows.append(f"{patient}-{copy}.png,class{patient % 5},p{patient}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    options = {"model": tiny_model, "image_size": 16, "episodes": 200, "workdir": workdir.root, "quiet": True}
    apart, leaky = (evaluate(tmp_path / "labels.csv", groups=each, **options) for each in ("auto", "ignored"))
    assert abs(apart["accuracy"] - 20) < apart["ci_data"] and leaky["accuracy"] > 35

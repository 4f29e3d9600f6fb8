from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import event

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import View, load_table, notes, published_rows, render
from cdfsl_bench.store.sweeps import find_sweep, list_trials
from tests.report.scoring import scored
from tests.stored import make_protocol, make_training, store_results, store_sweep

DINO = "vit_small_patch16_224.dino"


def by_row(board, dataset, shots=5):
    return {
        each["method"]: each
        for each in board.records()
        if (each["dataset"], each["shots"]) == (dataset, shots)
    }


def test_a_cell_is_the_mean_of_its_seeds_paired_with_the_baseline(database, load):
    base = scored("pretrained", 60)
    seeds = [
        scored("mine", 62 + 2 * seed, training=make_training(source=Data(data="s"), pool="p", seed=seed))
        for seed in range(3)
    ]
    ids = store_results(database, "run", [base, *seeds])
    board = load()
    runs = np.array([result.scores.episodes for _, result in seeds], float)
    gaps = runs.mean(axis=0) - base[1].scores.episodes
    baseline, mine = board.records()
    assert (baseline["delta"], baseline["seed_sd"]) == (0, None)
    assert mine["accuracy"] == pytest.approx(runs.mean())
    assert mine["seed_sd"] == pytest.approx(runs.mean(axis=1).std(ddof=1))
    assert mine["delta"] == pytest.approx(gaps.mean())
    assert mine["delta_ci_episodes"] == pytest.approx(1.96 * gaps.std(ddof=1) / 400**0.5)
    assert mine["delta_ci_episodes"] < mine["delta_ci_seeds"] < mine["delta_ci"]
    assert mine["per_class"]["road"] == pytest.approx(
        np.mean([result.per_class["road"] for _, result in seeds])
    )
    assert board.cells[1].entry_ids == tuple(ids[1:])


def test_kinds_are_ranked_apart_and_fine_tuning_has_no_data_interval(database, load):
    store_sweep(database, shots=(5,))
    board = load()
    rows = by_row(board, "eurosat")
    assert {name: row["tie_group"] for name, row in rows.items()} == {
        "tuned": 1,
        "source-baseline": 1,
        "target-baseline": 1,
        "pretrained": 2,
        "paper": 3,
        "tim": 1,
        "fine-tuned": 1,
    }
    assert [cell.row.name for cell in board.cells if cell.best and cell.column.dataset == "eurosat"] == [
        "source-baseline",
        "target-baseline",
    ]
    assert [rows["fine-tuned"][key] for key in ("episodes", "ci_data", "delta_ci")] == [200, None, None]
    assert "No ±data for fine-tuned: fine-tuning on every half-pool would cost too much." in notes(board)


def test_the_average_covers_targets_only(database, load):
    store_sweep(database)
    board = load()
    assert [column.role for column in board.columns] == ["target"] * 4 + ["source"] * 2
    assert len(board.averages) == 2 * len(board.rows)
    for each in board.averages:
        parts = [by_row(board, dataset, each.setting.shots)[each.row.name] for dataset in ("eurosat", "isic")]
        assert each.accuracy.mean == pytest.approx(np.mean([part["accuracy"] for part in parts]))
        assert each.delta.mean == pytest.approx(np.mean([part["delta"] for part in parts]))


def test_the_baseline_need_not_be_shown(database, load):
    store_sweep(database, shots=(5,))
    whole = by_row(load(), "eurosat")
    cut = by_row(load(methods=["tuned", "paper"]), "eurosat")
    assert list(cut) == ["tuned", "paper"]
    assert cut["tuned"]["delta"] == whole["tuned"]["delta"]
    against = by_row(load(methods=["tuned"], against="paper"), "eurosat")["tuned"]
    assert against["delta"] == pytest.approx(whole["tuned"]["accuracy"] - whole["paper"]["accuracy"])


def test_evaluate_keeps_backbones_and_protocols_apart(database, load):
    pairs = [
        scored("pretrained", 60),
        scored("pretrained", 40, model="other"),
        scored("pretrained", 30, make_protocol("leaves", episodes=400, seed=1)),
        scored("adjusted", 45, model="other", head="cosine"),
        scored("adjusted", 70, model="third", head="cosine"),
        scored("adjusted", 70, make_protocol("leaves", ways=3), head="cosine"),
    ]
    ids = store_results(database, "evaluate", pairs)
    board = load()
    assert [cell.delta and round(cell.delta.mean) for cell in board.cells] == [0, 0, 0, 5, None, None]
    assert [column.label for column in board.columns] == ["leaves (seed 0)", "leaves (seed 1)", "leaves"]
    assert len({row.label for row in board.rows}) == 5
    assert not board.averages
    (only,) = load(entry_ids=[ids[3]]).cells
    assert (only.baseline.label, only.delta) == ("pretrained (other)", board.cells[3].delta)
    with pytest.raises(InputError, match=r"several rows.*adjusted \(third\)"):
        load(against="adjusted")
    assert round(load(against="adjusted (third)").cells[0].delta.mean) == -10


def test_past_winners_and_other_sweeps_count_as_looks_at_the_pool(database, load):
    first = store_sweep(database, "first", targets=("eurosat",), seeds=(0, 1))
    assert "The report pool of eurosat has been looked at once." in notes(load("first"))
    store_sweep(database, "second")
    store_sweep(database, "whole", selection="source-validation")
    with database.read() as session:
        trial = list_trials(session, first.id)[3]
    marks = {"selection": "held-out-images", "trial_id": trial.id, "pool": "report"}
    later = scored("tuned", 80, make_protocol("eurosat", "report"), dataset="eurosat", entry=marks)
    store_results(database, "first", [later], key=first.key, replace=True)
    assert len(load("first").cells) == 1
    looks = {column.dataset: column.looks for column in load("second").columns}
    assert looks == {"eurosat": 3, "isic": 1, "glyphs": 0}


ISIC_CLASSES = ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
WHOLE = {"standard": "isic", "standard_source": "miniimagenet"}


def board_of(database, load, method=(), protocol=(), entry=WHOLE, dataset="isic", classes=ISIC_CLASSES):
    method = {"model": DINO, "image_size": 224} | dict(method)
    protocol = make_protocol("isic", **{"image_size": method["image_size"]} | dict(protocol))
    entry, result = scored("mine", 50, protocol, dataset=dataset, entry=entry, **method)
    store_results(database, "run", [(entry, replace(result, per_class=dict.fromkeys(classes, 50.0)))])
    return load()


@pytest.mark.parametrize(
    "other",
    [
        {"method": {"model": "facebook/dinov2-small"}},
        {"method": {"checkpoint": "theirs.tar"}},
        {"method": {"image_size": 112}},
        {"protocol": {"ways": 4}},
        {"protocol": {"shots": 20}},
        {"entry": {}, "classes": list("abcdefg")},
        {"entry": {}, "dataset": "moles", "classes": ISIC_CLASSES[:5]},
    ],
)
def test_published_rows_need_their_backbone_size_ways_shots_and_target(database, load, other):
    board = board_of(database, load, **other)
    assert published_rows(board, board.columns[0]) == []
    assert not any("published" in line for line in notes(board))


@pytest.mark.parametrize(
    ("setting", "difference"),
    [
        ({}, "set-up: no source training, where they train on miniImageNet."),
        ({"protocol": {"groups": "apart"}}, "groups kept apart"),
        ({"protocol": {"queries": 5}}, "5 queries a class, where they use 15"),
        ({"protocol": {"query_shares": "dirichlet"}}, "uneven queries"),
        ({"entry": WHOLE | {"pool": "report"}}, "images of 7 classes, where they use 10,015 of 7"),
        ({"entry": {}, "dataset": "my-copy"}, "images of 7 classes, where they use 10,015 of 7"),
        ({"entry": {}, "classes": ISIC_CLASSES[:5]}, "images of 5 classes"),
    ],
)
def test_published_rows_stand_beside_a_part_of_a_target_with_what_differs(
    database, load, setting, difference
):
    board = board_of(database, load, **setting)
    quoted = [each.accuracy for each in published_rows(board, board.columns[0])]
    assert quoted == [50.12, 47.73, 51.23, 54.91, 46.16, 52.80, 55.28]
    for format in ("markdown", "latex"):
        text = " ".join(render(board, format).split())
        assert difference in text and "55.28" in text and "notes on REAP (2025)" in text


def test_rows_that_were_published_for_five_shots_alone_are_not_quoted_at_one(database, load):
    board = board_of(database, load, protocol={"shots": 1})
    assert [each.accuracy for each in published_rows(board, board.columns[0])] == [
        30.36,
        33.05,
        33.99,
        38.05,
        38.67,
    ]


def test_more_rows_need_no_more_queries(database):
    store_sweep(database, "small", targets=("eurosat",), shots=(5,), source=None)
    store_sweep(database, "large", seeds=(0, 1))
    statements, counts = [], []
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call))
    for name in ("small", "large"):
        with database.read() as session:
            sweep = find_sweep(session, name)
            statements.clear()
            load_table(session, View([f"{sweep.name}@{sweep.run}"]))
            counts.append(len(statements))
    assert counts[0] == counts[1]

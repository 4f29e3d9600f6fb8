"""Every win, tie and sign on a table is true."""

import io

import pytest
from rich.console import Console

from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.report import ladders, notes, print_table, render, verdicts
from cdfsl_bench.store.sweeps import list_trials
from tests.report.scoring import scored, two_seeds
from tests.stored import make_protocol, store_results, store_sweep


def printed(board):
    console = Console(width=200, file=io.StringIO())
    print_table(board, console)
    return " ".join(console.file.getvalue().split())


@pytest.mark.parametrize(("gains", "wins"), [((0.0, 3.2), False), ((3.0, 3.2), True)])
def test_a_win_must_hold_across_training_seeds(database, load, gains, wins):
    store_results(database, "run", two_seeds(gains))
    base, mine = load().records()
    assert mine["seed_deltas"] == pytest.approx(gains, abs=1e-4)
    assert mine["training_seeds"] == [0, 1]
    assert mine["seed_accuracies"] == pytest.approx(
        [a + b for a, b in zip(base["seed_accuracies"], gains, strict=True)]
    )
    assert (mine["delta"] > mine["delta_ci"]) == wins
    assert (mine["tie_group"], base["tie_group"]) == (1, 2 if wins else 1)


def test_a_row_scored_on_its_tuning_images_is_last_and_wins_nothing(database, load):
    leaked = [
        scored("tuned", accuracy, head=head, entry={"selection": "not-held-out"})
        for accuracy, head in ((90, "cosine"), (80, "logistic"))
    ]
    store_results(database, "evaluate", [*leaked, scored("pretrained", 60), scored("custom", 50, head="tim")])
    board = load()
    assert [row.name for row in board.rows] == ["pretrained", "custom", "tuned", "tuned"]
    for cell in board.cells[:2]:
        assert cell.delta.mean > 15 and (cell.delta.sign, cell.best) == (0, False)
    assert all(step.endswith("no win is declared.") for step in ladders(board)["leaves, 5-way 5-shot"])
    assert verdicts(board)["leaves, 5-way 5-shot"].endswith("no win is declared.")
    assert "inductive, scored on its tuning images: tuned (head: cosine)‡" in printed(board)
    assert "**" not in render(board, "markdown")
    assert load(against=board.cells[0].row.key).cells[2].delta.sign == 0


def test_rows_that_used_target_labels_are_ranked_apart_and_say_how_many(database, load):
    marks = {"selection": "held-out-classes", "labels": 1200, "pool": "report-classes"}
    store_results(
        database,
        "run",
        [
            scored("tuned", 80, head="cosine", entry=marks),
            scored("pretrained", 60, entry={"pool": "report-classes"}),
            scored("mine", 70, head="logistic", entry={"pool": "report-classes"}),
        ],
    )
    board = load()
    assert [(each["kind"], each["tie_group"], each["labels"]) for each in board.records()] == [
        ("inductive", 1, 1200),
        ("inductive", 2, None),
        ("inductive", 1, None),
    ]
    assert "inductive, with target labels: tuned†" in printed(board)
    assert "Labelled images used by tuned, besides the supports: 1,200 of leaves." in notes(board)


def test_a_winner_on_other_data_has_no_dagger_and_is_no_look(database, load):
    marks = {"selection": "other-data", "tuned_on": "digits"}
    store_results(
        database, "evaluate", [scored("pretrained", 60), scored("tuned", 70, head="cosine", entry=marks)]
    )
    text = printed(load())
    assert "tuned on digits" in text
    assert not any(false in text for false in ("†", "target labels", "looked at"))
    assert [each["tie_group"] for each in load().records()] == [2, 1]


def test_only_a_new_winner_is_a_new_look(database, load):
    sweep = store_sweep(database, targets=("eurosat",), shots=(5,), source=None, episodes=10)
    protocol, marks = make_protocol("eurosat", "report"), {"selection": "held-out-images", "pool": "report"}
    store_results(database, "evaluate", [scored("tuned", 70, protocol, dataset="eurosat", entry=marks)])
    assert load("demo").columns[0].looks == 1
    with database.read() as session:
        trials = list_trials(session, sweep.id)[:2]
    classes = {"selection": "held-out-classes", "pool": "report-classes"}
    for trial in trials:
        marks = classes | {"trial_id": trial.id}
        store_results(
            database, f"run {trial.id}", [scored(name, 70, entry=marks) for name in ("tuned", "tuned+metric")]
        )
    assert load().columns[0].looks == 2


def test_rows_pair_on_the_same_episodes_at_any_image_size(database, load):
    large = make_protocol("leaves", image_size=224, episodes=400)
    pairs = [scored("pretrained", 60), scored("resnet", 70, large, model="resnet18", image_size=224)]
    store_results(database, "run", pairs)
    board = load()
    small, resnet = board.records()
    assert len(board.columns) == 1 and (resnet["tie_group"], small["tie_group"]) == (1, 2)
    gaps = pairs[1][1].scores.episodes.astype(float) - pairs[0][1].scores.episodes
    assert resnet["delta"] == pytest.approx(gaps.mean())
    assert [small["protocol"], resnet["protocol"]] == [result.protocol.key for _, result in pairs]
    assert resnet["options"] == {"model": "resnet18", "image_size": 224}
    text = printed(board)
    assert "seed 0 method" in text and "resnet18, 224 px" in text and "dinov2-small, 112 px" in text
    assert "Settings of resnet for leaves: model: resnet18, image_size: 224." in text


def test_settings_are_stated_where_a_name_does_not_define_them(database, load):
    mine = scored("mine", 60, adjustment=Adjustment(tau={3: 0.5}))
    store_results(database, "run", [scored("pretrained", 60), mine, scored("multi-block", 60, head="cosine")])
    assert [note for note in notes(load()) if note.startswith("Settings")] == [
        "Settings of mine for leaves: tau: {3: 0.5}.",
        "Settings of multi-block for leaves: head: cosine.",
    ]

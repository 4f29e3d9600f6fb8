import pytest

from cdfsl_bench.records.method import Readout
from cdfsl_bench.report import FORMATS, View, load_table, render
from cdfsl_bench.store.sweeps import list_trials
from tests.stored import (
    make_entry,
    make_method,
    make_protocol,
    make_result,
    store_faithfulness,
    store_results,
    store_sweep,
)
from tests.web.reading import part, row_names, text_of


@pytest.mark.parametrize("path", ["/", "/sweeps"])
def test_an_empty_store_shows_how_to_start(client, path):
    assert "cdfsl-bench sweep tau" in client.get(path).text


def test_a_sweep_without_accuracies_leads_to_its_own_page(client, database):
    sweep = store_faithfulness(database)
    assert f'href="/sweeps/{sweep.id}"' in client.get("/").text
    assert "min fusion0.90.3120.04" in text_of(client.get(f"/sweeps/{sweep.id}").text)


@pytest.mark.parametrize("shots", [1, 5])
def test_the_table_shows_each_record_of_its_shape_and_no_other(demo, shots):
    table = part(demo.get(f"/?shape=5x{shots}&against=paper"), "table", "board").replace("−", "-")
    for record in demo.get("/api/v1/results?against=paper").json():
        if record["ci_data"] is not None and record["method"] != "paper":
            cell = (
                "{tie_group} {accuracy:.2f} ±{ci_data:.2f} ({ci_episodes:.2f}) Δ {delta:+.2f} ±{delta_ci:.2f}"
            )
            assert (cell.format(**record) in table) == (record["shots"] == shots)


def test_sorting_keeps_the_kinds_of_row_apart(demo):
    by_name = ["paper", "pretrained", "source-baseline", "target-baseline", "tuned", "tim", "fine-tuned"]
    assert row_names(demo.get("/?sort=method&order=ascending")) == by_name
    best_first = row_names(demo.get("/?sweep=demo"))
    assert best_first[3:] == (["paper", "tuned", "tim", "fine-tuned"])


@pytest.mark.parametrize("order", ["ascending", "descending"])
def test_a_row_without_the_sorted_column_comes_last(demo, order):
    assert row_names(demo.get(f"/?sort=data:glyphs&order={order}"))[4] == "tuned"


def test_filters_that_match_nothing_say_so(demo):
    assert "No result matches" in demo.get("/?methods=tuned&datasets=glyphs").text


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/?methods=tuend", 400, 'Did you mean "tuned"?'),
        ("/?datasets=mars", 400, 'no data set "mars"'),
        ("/?shape=9x9", 400, "5x1, 5x5"),
        ("/?sweep=other", 400, 'No sweep is named "other"'),
        ("/?order=sideways", 422, "Order"),
        ("/download/pdf", 404, 'The format "pdf"'),
        ("/sweeps/99", 404, "Sweep 99"),
        ("/sweeps/dmeo", 404, 'Did you mean "demo"?'),
        ("/sweeps/demo?sort=params", 422, "Sort"),
        ("/?episodes=abc", 404, "That protocol"),
        ("/sweeps/1?study=mars", 404, 'The study "mars"'),
        (f"/results/{10**30}", 422, "less than"),
        ("/artifacts/1.png", 404, "Picture 1"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(demo, path, status, cause):
    answer = demo.get(path)
    assert answer.status_code == status
    assert cause in text_of(answer.text)


@pytest.mark.parametrize("format", FORMATS)
def test_a_download_is_the_export_under_the_same_filters(demo, demo_database, format):
    with demo_database.read() as session:
        board = load_table(
            session, View(["demo"], methods=["pretrained", "paper"], against="tim", sort="usual")
        )
    answer = demo.get(f"/download/{format}?sweep=demo&methods=pretrained&methods=paper&against=tim")
    assert answer.text == render(board, format)


@pytest.mark.parametrize(("image_size", "shown"), [(224, True), (112, False)])
def test_published_rows_need_the_published_set_up(client, database, image_size, shown):
    setting = {"source": "miniimagenet", "model": "vit_small_patch16_224.dino", "image_size": image_size}
    store_sweep(database, shots=[5], episodes=10, selection="source-validation", standard=True, **setting)
    table = part(client.get("/?sweep=demo"), "table", "board")
    assert ("StyleAdvStyleAdv (CVPR 2023), table 188.5747.73" in table) == shown


def test_each_winner_is_plotted_at_its_own_source_accuracy(client, database):
    sweep = store_sweep(database, shots=[5], episodes=10)
    with database.read() as session:
        complete = [trial for trial in list_trials(session, sweep.id) if trial.state == "complete"]
    pairs = []
    for study, accuracy in (("eurosat", 30), ("isic", 90)):
        winner = max((trial for trial in complete if trial.study == study), key=lambda trial: trial.score)
        marks = {"role": "source", "selection": "held-out-images", "trial_id": winner.id}
        method = make_method(readout=Readout(weight=accuracy / 100))
        result = make_result(method, make_protocol("glyphs", episodes=10), accuracy)
        pairs.append((make_entry(f"tuned for {study}", "glyphs", **marks), result))
    store_results(database, "demo", pairs, key=sweep.key)
    low, high = (result.scores.episodes.mean(dtype=float) for _, result in pairs)
    assert f"tuned†{low:.2f}" in part(client.get("/?sort=data:eurosat"), "section", "trade")
    assert f"tuned†{(low + high) / 2:.2f}" in part(client.get("/?sweep=demo"), "section", "trade")


def test_a_page_past_its_limit_says_what_it_left_out(demo, monkeypatch):
    monkeypatch.setattr("cdfsl_bench.web.leaderboard.MAX_RESULTS", 6)
    assert "The 14 oldest results are left out" in demo.get("/?sweep=demo").text
    assert len(demo.get("/download/json").json()) == 40


def test_a_long_board_starts_with_its_best_rows_and_the_same_ranks(demo, monkeypatch):
    monkeypatch.setattr("cdfsl_bench.web.leaderboard.BEST_ROWS", 3)
    short, whole = demo.get("/"), demo.get("/?sweep=@all&rows=all")
    assert row_names(short) == [name for name in row_names(whole) if name != "paper"]
    assert part(short, "p", "more").endswith("Show the other 1") and part(whole, "p", "more") is None
    top = part(short, "table", "board").partition("inductive, with")[0]
    assert part(whole, "table", "board").startswith(top)


def test_evaluate_tells_namesakes_apart_and_has_no_trials(client, database):
    pairs = [
        (make_entry("custom", "digits"), make_result(make_method(head=head), make_protocol("digits"), 70))
        for head in ("cosine", "logistic")
    ]
    store_results(database, "evaluate", pairs)
    names = row_names(client.get("/?sort=method&order=ascending"))
    assert names == ["custom (head: cosine)", "custom (head: logistic)"]
    assert part(client.get("/", params={"against": names[0]}), "table", "board").count("Δ") == 1
    assert "it has no trials" in client.get("/sweeps/1").text

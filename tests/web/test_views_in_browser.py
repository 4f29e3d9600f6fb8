"""A reader's choices hold from one page to the next, and into the downloads."""

import csv
import shlex
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import expect

from tests.report.scoring import scored
from tests.stored import make_protocol, store_results, store_sweep
from tests.web.reading import choose

HEADS = ["cosine", "simpleshot", "lda", "logistic"]
PHONE = {"width": 390, "height": 800}


def names(page):
    return page.locator("#board .name").all_text_contents()


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label).click()
    return Path(download.value.path()).read_text()


def test_methods_on_other_episodes_are_listed_with_their_figures_the_best_first(page, store):
    report = make_protocol("leaves", "report", episodes=400)
    rows = [
        scored(f"row {n}", 60, report, entry={"pool": "report"}, adjustment={"tau": {0: n / 20}})
        for n in range(12)
    ]
    store_results(store, "run", rows)
    strong = scored("custom", 95, head="lda")
    store_results(
        store,
        "evaluate",
        [strong, *(scored("custom", 50, adjustment={"tau": {1: n / 20}}) for n in range(9))],
    )
    page.goto("/")
    expect(page.locator("#incomparable h3").first).to_contain_text(f"{strong[1].scores.episodes.mean():.2f}")
    expect(page.locator("#incomparable h3")).to_have_count(8)
    choose(page, page.get_by_role("link", name="2 more on").click)
    assert len(names(page)) == 10


def test_ticked_rows_stay_the_same_after_another_sweep_and_the_focus_stays(page, store):
    store_results(
        store, "evaluate", [scored("custom", 60 + 5 * n, head=head) for n, head in enumerate(HEADS)]
    )
    store_results(store, "one", [scored("pretrained", 55), scored("tuned", 85, adjustment={"tau": {0: 0.5}})])
    page.goto("/")
    for label in ("custom (head: cosine)", "custom (head: lda)", "pretrained", "tuned"):
        box = page.get_by_role("checkbox", name=label, exact=True)
        choose(page, lambda box=box: box.press("Space"))
        expect(box).to_be_focused()
    figures = page.locator("a.score").all_text_contents()
    assert len(figures) == 4
    store_results(
        store,
        "two",
        [scored("pretrained", 50, model="other"), scored("tuned", 90, adjustment={"tau": {0: 2}})],
    )
    page.reload()
    assert page.locator("a.score").all_text_contents() == figures


def test_a_method_with_two_names_shows_both(page, store):
    store_results(store, "one", [scored("pretrained", 60), scored("mine", 70, head="lda")])
    store_results(store, "two", [scored("theirs", 70, head="lda")])
    page.goto("/")
    assert names(page) == ["mine = theirs", "pretrained"]


def test_the_baseline_stays_across_shots_and_on_a_result(page, store):
    store_sweep(store, targets=["eurosat"], source=None, episodes=10)
    for start, label in (("/?sweep=demo", "Episodes"), ("/", "Data set and protocol")):
        page.goto(start)
        choose(page, lambda: page.get_by_label("Difference to").select_option(label="paper"))
        shots = page.get_by_label(label, exact=False).first
        other = shots.locator("option:not([selected])").first.get_attribute("value")
        choose(page, lambda shots=shots, other=other: shots.select_option(other))
        expect(page.locator("#caption")).to_contain_text("difference to paper")
        choose(page, page.locator("tr", has_text="pretrained").locator("a.score").click)
        expect(page.locator("#verdict")).to_contain_text("paper")


def test_downloads_have_the_order_shots_and_names_of_the_page(page, store):
    for shots in (1, 5):
        protocol = make_protocol("leaves", episodes=20, shots=shots)
        rows = [scored("custom", 40 + 20 * n % 50, protocol, head=head) for n, head in enumerate(HEADS)]
        store_results(store, "evaluate", rows)
    page.goto("/?sweep=evaluate&shape=5x1")
    choose(page, page.locator("#board thead a").last.click)
    records = list(csv.DictReader(downloaded(page, "CSV").splitlines()))
    assert [(each["label"], each["shots"]) for each in records] == [(name, "1") for name in names(page)]
    latex, heads = downloaded(page, "LaTeX"), [name.split()[-1] for name in names(page)]
    assert len(set(heads)) == 4 and sorted(heads, key=latex.index) == heads and "5-shot" not in latex


def test_a_download_by_episodes_is_the_table_of_those_episodes(page, store):
    first = scored("first", 60)
    store_results(store, "one", [first])
    store_results(store, "two", [scored("later", 70, make_protocol("skin", episodes=10), dataset="skin")])
    query = f"?episodes={first[1].protocol.episodes_key}"
    page.goto(f"/{query}")
    assert (
        [each["label"] for each in page.request.get(f"/download/json{query}").json()]
        == names(page)
        == ["first"]
    )


def test_a_result_names_its_settings_and_knows_itself(page, store):
    _, number = store_results(store, "evaluate", [scored("pretrained", 60), scored("custom", 70, head="lda")])
    page.goto(f"/results/{number}?against={number}")
    expect(page.locator("h1")).to_have_text("custom (head: lda) on leaves")
    expect(page.locator("#verdict")).to_contain_text("That is this result itself")


def test_the_command_of_a_result_names_its_work_folder_and_makes_no_other(
    page, store, cli, workdir, tmp_path
):
    [number] = store_results(store, "evaluate", [scored("pretrained", 60)])
    page.goto(f"/results/{number}")
    words = shlex.split(page.locator("#command").text_content())
    assert Path(words[-1], "results.db").exists() and words[-2] == "--workdir"
    status, _, error = cli(*words[1:-1], tmp_path / "elsewhere")
    assert status == 2 and "elsewhere" in error and not (tmp_path / "elsewhere").exists()


def test_a_confusion_matrix_keeps_its_names_on_a_phone(page, store):
    classes = [f"Tomato___Spider_mites_Two-spotted_{n}" for n in range(10)]
    entry, result = scored("pretrained", 60)
    confusion = {name: dict.fromkeys(classes, 3) for name in classes}
    [number] = store_results(store, "run", [(entry, replace(result, confusion=confusion))])
    page.set_viewport_size(PHONE)
    page.goto(f"/results/{number}")
    expect(page.get_by_text("10 columns: scroll sideways")).to_be_visible()
    name = page.locator("#confusion tbody th").first
    before = name.bounding_box()
    assert (
        page.locator("#confusion .scroll").evaluate("frame => (frame.scrollLeft = 999, frame.scrollLeft)") > 0
    )
    assert abs(name.bounding_box()["x"] - before["x"]) < 2 and before["width"] < 150


def test_a_phone_shows_a_whole_sweep_with_a_long_name(page, store):
    store_sweep(store, "s" * 63, targets=("eurosat", "isic", "chestx"), episodes=10, extra={"m" * 63: 1})
    page.set_viewport_size(PHONE)
    page.goto(f"/?sweep={'s' * 63}")
    cut = page.locator("#board td, .chips, .chips .button").evaluate_all(
        """all => all.filter(each => each.getBoundingClientRect().right > innerWidth
            || each.scrollWidth > each.clientWidth + 1 || each.scrollHeight > each.clientHeight + 1
        ).map(each => each.textContent)"""
    )
    assert cut == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_the_winners_table_fits_a_phone(page, store):
    store_sweep(store, episodes=10)
    page.set_viewport_size(PHONE)
    page.goto("/sweeps/demo")
    frame = page.locator("#winners .scroll")
    expect(frame).to_contain_text("isic")
    assert frame.evaluate("frame => frame.scrollWidth - frame.clientWidth") == 0

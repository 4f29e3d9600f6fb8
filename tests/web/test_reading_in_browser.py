"""A researcher reads the leaderboard: nothing is hidden, misnamed, covered or changed behind their back."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.store.sweeps import find_sweep, save_trial
from cdfsl_bench.weights.identity import resolve_backbone
from tests.report.scoring import PROTOCOL, scored
from tests.stored import make_entry, make_protocol, make_result, store_results, store_sweep
from tests.web.reading import choose

HEBREW = "ניסוי חדש"
TUNED = {"pool": "report", "selection": "held-out-images"}


def names(page):
    return page.locator("#board .name").all_text_contents()


def tick(page, label):
    choose(page, page.get_by_role("checkbox", name=label, exact=True).click)


@pytest.mark.parametrize("address", ["/", "/?sweep=demo"])
def test_the_verdict_stands_above_the_table(page, store, address):
    store_sweep(store, targets=["eurosat"], extra={"untuned": 1})
    page.goto(address)
    verdict = page.locator("#verdict li")
    expect(verdict).to_have_count(1)
    for words in (
        "tuned beats source-baseline (+",
        "target-baseline (+",
        "and untuned (+",
        "The best row is tim",
    ):
        expect(verdict).to_contain_text(words)
    assert verdict.bounding_box()["y"] < page.locator("#board").bounding_box()["y"]


def test_rows_on_other_episodes_are_listed_and_marked_even_where_they_cannot_join(page, store):
    half = make_protocol("leaves", "report", episodes=400)
    elsewhere = [
        scored("tuned", 90, half, entry=TUNED, adjustment={"tau": {0: 0.5}}),
        scored("theirs", 80, half, entry={"pool": "report"}, head="tim"),
    ]
    store_results(store, "searched", elsewhere)
    store_results(store, "whole", [scored("pretrained", 60)])
    page.goto(f"/?episodes={PROTOCOL.episodes_key}")
    listed = page.locator("#incomparable")
    expect(listed.locator("h3")).to_contain_text(["tuned (tau: {0: 0.5})†", "theirs (head: tim)"])
    expect(listed.locator(".badge")).to_have_text(["inductive, with target labels", "transductive"])
    expect(listed.locator("pre")).to_have_count(1)
    choose(page, listed.get_by_role("link", name="500 report images").click)
    assert "tuned" in names(page)


@pytest.mark.parametrize("address", ["/?sweep=evaluate", "/?sweep=evaluate&against=pretrained"])
def test_ticking_data_sets_changes_no_difference(page, store, address):
    rows = [
        scored(name, accuracy, make_protocol(dataset, episodes=50), dataset=dataset, model=model, head=head)
        for dataset, model, plain in (("leaves", "small", 60), ("rocks", "small", 60), ("rocks", "large", 70))
        for name, head, accuracy in (
            ("pretrained", "prototype", plain),
            ("custom", "lda", 80),
        )
    ]
    store_results(store, "evaluate", rows)
    page.goto(address)
    before = page.locator("#board td").all_inner_texts()
    tick(page, "leaves")
    tick(page, "rocks")
    assert page.locator("#board td").all_inner_texts() == before


@pytest.mark.parametrize(("address", "menu"), [("/", "Data set and protocol"), ("/?sweep=demo", "Episodes")])
def test_other_shots_keep_the_ticked_methods_and_the_sort(page, store, address, menu):
    store_sweep(store, targets=["eurosat"], source=None, episodes=10)
    page.goto(address)
    for label in ("pretrained", "paper", "target-baseline"):
        tick(page, label)
    choose(page, page.get_by_role("link", name="Method", exact=True).click)
    choose(page, lambda: page.get_by_label(menu).first.select_option(index=0))
    expect(page.locator("#caption")).to_contain_text("1-shot")
    assert names(page) == ["paper", "pretrained", "target-baseline"]


def test_a_ticked_method_that_other_episodes_lack_is_noted_and_comes_back(page, store):
    store_results(store, "one", [scored("pretrained", 50, make_protocol("leaves", episodes=400, shots=1))])
    store_results(store, "two", [scored("pretrained", 60), scored("mine", 70, head="lda")])
    page.goto("/")
    tick(page, "mine")
    choose(page, lambda: page.get_by_label("Data set and protocol").select_option(index=0))
    expect(page.locator("main .alert")).to_contain_text("1 of your methods has no result")
    choose(page, lambda: page.get_by_label("Data set and protocol").select_option(index=1))
    assert names(page) == ["mine"]


@pytest.mark.parametrize(("address", "title"), [("/?sweep=demo", "isic"), ("/sweeps/demo", "Seconds")])
def test_sorting_by_keyboard_keeps_the_focus(page, store, address, title):
    store_sweep(store, episodes=10)
    page.goto(address)
    heading = page.locator("thead th", has=page.get_by_role("link", name=title))
    heading.get_by_role("link").focus()
    for order in ("descending", "ascending"):
        choose(page, lambda: page.keyboard.press("Enter"))
        expect(heading).to_have_attribute("aria-sort", order)
        expect(heading.get_by_role("link")).to_be_focused()


def test_a_lone_row_set_by_hand_is_named_by_its_settings_as_users_write_them(page, store):
    store_results(store, "evaluate", [scored("custom", 70, features="multi-block")])
    page.goto("/")
    assert names(page) == ["custom (features: multi-block+mean)"]
    choose(page, page.locator("a.score").click)
    expect(page.locator("#method dt:text-is('features') + dd")).to_have_text("multi-block+mean")


def test_a_plug_in_head_is_named_with_its_searched_value(page, store):
    head = Plugin(name="idea:head", digest="d", folder="/code", keywords={"shrink": 0.25})
    store_results(store, "run", [scored("pretrained", 60)])
    columns = {"params": {"head.shrink": 0.25}, "state": "complete", "score": 70.0}
    trial = store.write(
        lambda session: save_trial(session, find_sweep(session, "run").id, "leaves", 0, **columns)
    )
    store_results(store, "run", [scored("tuned", 70, entry=TUNED | {"trial_id": trial.id}, head=head)])
    page.goto("/?sweep=run")
    row = page.locator("#board tr", has_text="tuned")
    expect(row).to_contain_text("head: {use: idea:head, shrink: 0.25}")
    choose(page, row.locator("a.score").click)
    expect(page.locator("#settings")).to_have_text("head: {use: idea:head, shrink: 0.25}")
    page.goto("/sweeps/run")
    expect(page.locator("#settings dd")).to_have_text(["idea:head", "0.25"])


def test_a_checkpoint_behind_a_link_has_the_name_of_the_link(page, store, tiny_cnn, workdir, tmp_path):
    (tmp_path / "best.safetensors").symlink_to(tiny_cnn)
    backbone = resolve_backbone("test_resnet", str(tmp_path / "best.safetensors"), 32, workdir)
    _, result = scored("custom", 70)
    method = result.method.replace(backbone=backbone)
    store_results(store, "evaluate", [(make_entry("custom", "leaves"), make_result(method, PROTOCOL, 70))])
    page.goto("/")
    assert names(page) == ["custom (best.safetensors)"]


@pytest.mark.parametrize("name", [HEBREW, "\u202eevil", "تجربة"])
def test_a_right_to_left_name_leaves_the_rest_of_a_menu_in_order(page, store, name):
    store_results(store, name, [scored("pretrained", 60, make_protocol(name, episodes=10), dataset=name)])
    page.goto("/")
    # An option cannot be measured, so its text is laid out in the page.
    edges = page.locator("option").evaluate_all(
        """options => options.map(({ text }) => {
            const line = document.body.appendChild(document.createElement("p"));
            const node = line.appendChild(document.createTextNode(text));
            return [...text].flatMap((letter, at) => {
                const range = new Range();
                range.setStart(node, at), range.setEnd(node, at + 1);
                return /[\\p{L}\\d@]/u.test(letter) ? [[letter, range.getBoundingClientRect().left]] : [];
            });
        })"""
    )
    for letters in edges:
        latin = [left for letter, left in letters if letter.isascii()]
        assert latin == sorted(latin)
        assert all(left < latin[0] for letter, left in letters if not letter.isascii())
    assert sum(name.lstrip("\u202e") in text for text in page.locator("option").all_text_contents()) == 2


@pytest.mark.parametrize("width", [390, 1280])
def test_no_letter_of_a_chart_covers_another_even_for_equal_rows(page, store, width):
    store_sweep(store, targets=["eurosat"], episodes=400, extra={f"twin {n}": 1.5 for n in range(6)})
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/?sweep=demo")
    boxes = [each.bounding_box() for each in page.locator("#trade .letter circle").all()]
    assert len(boxes) == page.locator("#trade tbody tr").count() >= 12
    for first, second in combinations(boxes, 2):
        assert abs(complex(first["x"] - second["x"], first["y"] - second["y"])) >= 18

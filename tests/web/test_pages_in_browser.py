"""What only a browser shows: following the store, history, keys and a phone's width."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from cdfsl_bench.records.result import Artifact
from cdfsl_bench.store.results import save_artifacts
from cdfsl_bench.store.sweeps import open_run, save_trial, update_run
from tests.report.scoring import scored, two_seeds
from tests.stored import make_protocol, store_faithfulness, store_results, store_sweep
from tests.web.reading import choose


@pytest.fixture
def clocked(page):
    """A tab whose two seconds between polls pass when the test says so."""
    page.clock.install()
    return page


def catches_up(page, locator, text):
    page.clock.run_for(2000)
    expect(locator).to_contain_text(text)


def test_an_empty_store_shows_its_first_result_and_then_a_better_one(clocked, store):
    clocked.goto("/")
    expect(clocked.locator("h1")).to_have_text("No results yet")
    store_results(store, "one", [scored("pretrained", 60)])
    catches_up(clocked, clocked.locator("#board .name"), ["pretrained"])
    store_results(store, "evaluate", [scored("custom", 70, head="cosine")])
    catches_up(clocked, clocked.locator("#board .name"), ["custom (head: cosine)", "pretrained"])
    expect(clocked.locator("#board tr", has=clocked.locator(".first"))).to_contain_text("evaluate@1")


def test_a_resumed_sweep_shows_its_phases_and_where_the_token_is(clocked, store):
    sweep = store.write(
        lambda session: open_run(session, "a/b", "key", spec={}, status="interrupted", trials=3)
    )
    clocked.goto("/sweeps/a/b")
    expect(clocked.locator("#progress .badge")).to_have_text("interrupted")
    phases = {"source training": [7, 20], "search digits": [0, 9], "report": [0, 0]}
    resumed = {"status": "running", "trials": 9, "phases": phases, "ray_dashboard": "127.0.0.1:8265"}
    store.write(lambda session: update_run(session, sweep.id, **resumed))
    catches_up(
        clocked, clocked.locator("#phases"), re.compile(r"Source training\s+7 of 20\s+Search digits\s+0 of 9")
    )
    expect(clocked.locator("#ended")).to_have_text("0 of 9")
    expect(clocked.locator("#token")).to_contain_text("ray-token")


def test_trials_can_be_sorted(page, store):
    def fill(session):
        sweep = open_run(session, "run", "key", spec={}, status="finished", trials=22)
        for number in range(22):
            outcome = {"state": "complete", "score": 50 + number * 7 % 22} if number else {"state": "pruned"}
            save_trial(session, sweep.id, "digits", number, params={"tau.0": number}, **outcome)

    store.write(fill)
    page.goto("/sweeps/run@1")
    numbers = page.locator("#trials tbody td:first-child")
    expect(numbers.first).to_have_text("digits trial 3")
    choose(page, page.get_by_role("link", name="Search accuracy").click)
    expect(numbers.first).to_have_text("digits trial 19")
    choose(page, page.get_by_role("link", name="Next").click)
    expect(numbers).to_have_text(["digits trial 3", "digits trial 0"])


def test_back_and_the_keyboard_keep_the_selects_true(page, store):
    store_sweep(store, targets=["eurosat"], source=None, episodes=10)
    page.goto("/?sweep=demo&methods=paper&methods=tuned")
    shape, against = page.get_by_label("Episodes"), page.get_by_label("Difference to")
    choose(page, lambda: shape.select_option("5x1"))
    page.go_back()
    expect(shape).to_have_value("5x5")
    expect(page.locator("#caption")).to_have_text("5-way 5-shot Δ is the paired difference to pretrained")

    page.evaluate("window.unreloaded = true")
    for _ in range(3):
        against.press("ArrowDown")
    expect(against).to_have_value("paper")
    assert page.evaluate("window.unreloaded")
    choose(page, lambda: against.press("Enter"))
    expect(page.locator("#caption")).to_contain_text("difference to paper")

    choose(page, page.locator("a.score").first.click)
    choose(page, lambda: page.get_by_label("Against a result").select_option(index=0))
    choose(page, page.locator("main").get_by_role("link", name="Leaderboard").click)
    expect(page.locator("#board .name")).to_have_text(["paper", "tuned"])
    expect(against).to_have_value("paper")


def test_a_phone_shows_every_figure_beside_a_long_name(page, store):
    names = [f"dinov2_small_abandonment_finetuned_v{each}" for each in (1, 2)]
    marks = {"selection": "held-out-images"}
    pairs = [
        scored("pretrained", 60),
        *(scored(n, 70, head=h, entry=marks) for n, h in zip(names, ("cosine", "logistic"), strict=True)),
    ]
    classes = {"Corn_(maize)___Cercospora_leaf_spot_Gray_leaf_spot_and_more": 50.0}
    store_results(store, "run", [(entry, replace(result, per_class=classes)) for entry, result in pairs])
    page.set_viewport_size({"width": 390, "height": 800})

    def uncovered(selector):
        """Whether each is on the screen, with nothing above it."""
        return page.locator(selector).evaluate_all(
            """all => all.map(each => {
                each.scrollIntoView({block: "center", inline: "nearest"});
                document.querySelectorAll(".scroll").forEach(frame => frame.scrollLeft = 0);
                window.scrollTo(0, window.scrollY);
                const box = each.getBoundingClientRect(), y = box.top + box.height / 2;
                const ends = [box.left + 2, box.right - 2].map(x => document.elementFromPoint(x, y));
                return ends.every(end => end === each) && each.scrollWidth <= Math.ceil(box.width);
            })"""
        )

    page.goto("/?sweep=run&sort=method&order=ascending")
    assert uncovered("a.score") == [True] * 3
    expect(page.locator(".lanes span")).to_have_text([f"{name}†" for name in names])
    assert uncovered(".lanes span") == [True] * 2
    page.goto(page.locator("a.score").last.get_attribute("href"))
    assert uncovered("#classes .number") == [True]


def test_no_colour_or_mark_claims_more_than_the_data(page, store):
    store_results(store, "seeds", two_seeds((0.0, 3.2)))
    store_results(
        store, "evaluate", [scored("tuned", 90, head="cosine", entry={"selection": "not-held-out"})]
    )
    page.goto("/")
    expect(page.locator("#board .name")).to_have_text(["mine", "source-baseline", "tuned"])
    expect(page.locator("#board .group")).to_have_text(["1", "1"])
    expect(page.locator(".delta")).to_have_count(2)
    expect(page.locator(".gain")).to_have_count(0)
    expect(page.locator("a.score").last).to_have_css("font-weight", "400")
    choose(page, page.locator("a.score").first.click)
    choose(page, page.get_by_role("link", name="seed 1").click)
    expect(page.locator("#verdict")).to_have_text("The data cannot tell mine from source-baseline.")
    expect(page.locator("#comparison")).to_contain_text("alone is +3.20 points")


def test_a_link_outlives_a_later_evaluate_and_every_baseline_answers(page, store):
    store_results(store, "evaluate", [scored("pretrained", 60), scored("custom", 70, head="cosine")])
    links = []
    for start in ("/", "/?sweep=evaluate"):
        page.goto(start)
        choose(page, lambda: page.get_by_label("Difference to").select_option(label="custom (head: cosine)"))
        links.append(page.url)
    whole = make_protocol("leaves", episodes=10)
    later = [scored("custom", 70, head="logistic"), scored("custom", 70, whole, head="simpleshot")]
    store_results(store, "evaluate", later)
    for link in links:
        page.goto(link)
        expect(page.locator("#caption")).to_contain_text("difference to custom (head: cosine)")
        for value in page.locator("[name=against] option").evaluate_all("all => all.map(each => each.value)"):
            assert page.request.get(re.sub("against=[^&]*", f"against={value}", link)).ok
    page.goto(links[0])
    expect(page.locator("#incomparable")).to_contain_text(f"--from evaluate@1:{later[1][1].method.key}")
    expect(page.locator("#incomparable")).to_contain_text("--episodes 400")
    choose(page, page.locator("tr", has_text="logistic").locator("a.score").click)
    cosine = page.locator("option", has_text="cosine").get_attribute("value")
    choose(page, lambda: page.get_by_label("Against a result").select_option(cosine))
    expect(page.locator("#verdict")).to_contain_text(
        re.compile(r"custom \(head: logistic\) .* custom \(head: cosine\)")
    )


def test_analyses_are_grouped_by_run_and_held_out_faithfulness_comes_first(page, store):
    table = {
        "columns": ["data set", "accuracy", "CKA"],
        "rows": [["glyphs", 62.9, None], ["digits", 70.0, 0.125]],
    }
    for number in range(11):
        setting = f"vit-{number} at 112 pixels, 5-way 5-shot."
        findings = [
            Artifact(
                "analysis", f"dd327f{number:02}/{name}", {"caption": f"On {name}. {setting}", "table": table}
            )
            for name in ("similarity", "tau")
        ]
        store.write(lambda session, findings=findings: save_artifacts(session, None, findings))
    page.goto("/analyses")
    expect(page.locator("summary")).to_have_count(10)
    expect(page.locator("summary b").first).to_have_text("glyphs, digits: vit-10 at 112 pixels, 5-way 5-shot")
    expect(page.locator("h3:visible")).to_have_text(["Domain similarity", "One block's temperature"])
    expect(page.locator("tbody").first.locator("td")).to_have_text(
        ["glyphs", "62.9", "–", "digits", "70.0", "0.125"]
    )

    sweep = store_faithfulness(store)
    store.write(
        lambda session: save_trial(session, sweep.id, "digits", 0, params={}, state="complete", score=0.5)
    )
    page.goto("/sweeps/rollout")
    held_out, search = page.get_by_text("0.312"), page.locator("#best")
    assert held_out.bounding_box()["y"] < search.bounding_box()["y"]
    expect(search).to_have_css("font-weight", "400")

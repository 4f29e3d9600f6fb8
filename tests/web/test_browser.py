"""Chromium against the `serve` command. The `page` fixture also fails a test on any console error."""

import csv
import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from cdfsl_bench.records.result import Artifact
from cdfsl_bench.store.results import save_artifacts
from cdfsl_bench.store.sweeps import open_run, save_trial, update_run
from tests.stored import store_sweep
from tests.web.reading import choose


def picture():
    content = io.BytesIO()
    Image.new("RGB", (900, 300)).save(content, "PNG")
    return content.getvalue()


def downloaded_csv(page):
    with page.expect_download() as waiting:
        page.get_by_role("link", name="CSV").click()
    with waiting.value.path().open(newline="", encoding="utf-8") as file:
        return waiting.value.suggested_filename, list(csv.DictReader(file))


def test_filter_sort_download_and_compare(page):
    page.goto("/?sweep=demo")
    names = page.locator("#board .name")
    expect(names).to_have_count(7)
    choose(page, lambda: page.get_by_label("Episodes").select_option(label="5-way 1-shot"))
    for name in ("tuned", "paper", "eurosat"):
        choose(page, page.get_by_role("checkbox", name=name, exact=True).click)
    expect(names).to_have_text(["paper", "tuned"])
    choose(page, page.get_by_role("link", name="eurosat").click)
    choose(page, lambda: page.get_by_label("Difference to").select_option("paper"))

    page.goto(page.url)
    expect(names).to_have_text(["paper", "tuned"])
    expect(page.locator("#forest .interval.gain")).to_have_count(1)
    filename, records = downloaded_csv(page)
    assert filename == "demo-1.csv"
    assert len(records) == 2
    [tuned] = [each for each in records if (each["method"], each["shots"]) == ("tuned", "1")]
    gain = f"+{float(tuned['delta']):.2f}"
    expect(page.locator(".delta")).to_have_text(f"Δ {gain}")

    choose(page, page.get_by_role("link", name=f"{float(tuned['accuracy']):.2f}").click)
    paper = page.locator("option", has_text=re.compile("^paper.* demo@1")).get_attribute("value")
    choose(page, lambda: page.get_by_label("Against a result").select_option(paper))
    expect(page.locator("#difference")).to_have_text(f"{gain} points")
    expect(page.locator("#verdict")).to_contain_text("tuned is better than paper")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith(
        "cdfsl-bench evaluate /data/eurosat --from"
    )


def test_a_running_sweep_is_followed_without_a_reload(page, served):
    database = served[0]
    sweep = database.write(
        lambda session: open_run(session, "live", "key", spec={}, status="running", trials=3)
    )
    page.goto(f"/sweeps/{sweep.id}")
    page.evaluate("window.unreloaded = true")
    expect(page.locator("#ended")).to_have_text("0 of 3")

    def begin(session):
        save_trial(session, sweep.id, "digits", 0, params={"tau.11": 1}, state="complete", score=70)
        save_trial(
            session, sweep.id, "digits", 1, params={"tau.11": 2}, state="failed", error="out of memory"
        )

    database.write(begin)
    expect(page.locator("#ended")).to_have_text("2 of 3")
    expect(page.locator("#best")).to_have_text("70.00")
    expect(page.get_by_text("out of memory")).to_be_visible()

    def finish(session):
        save_trial(session, sweep.id, "digits", 2, params={"tau.11": 0}, state="complete", score=74.5)
        save_artifacts(session, sweep.id, [Artifact("overlay", "digits/0", {}, picture())])
        update_run(session, sweep.id, status="finished")

    database.write(finish)
    expect(page.locator("#best")).to_have_text("74.50")
    expect(page.locator("#progress .badge")).to_have_text("finished")
    expect(page.locator("#artifacts img")).to_have_js_property("naturalWidth", 900)
    expect(page.locator("[data-live]")).to_have_count(0)
    assert page.evaluate("window.unreloaded")


@pytest.fixture(scope="module")
def odd(served):
    """A sweep whose every name is markup, a formula or very long."""
    name, row = '"><script>alert(1)</script> &#é/?', "=1+1"
    sweep = store_sweep(
        served[0],
        name,
        targets=["<img src=x>", "w" * 90],
        shots=[5],
        episodes=10,
        extra={row: 1, name: 2, "m" * 60: 3},
    )
    content = {"caption": name, "table": {"columns": [name], "rows": [[name]]}}
    served[0].write(
        lambda session: save_artifacts(session, sweep.id, [Artifact("analysis", name, content, picture())])
    )
    return name, row


def test_names_stay_text_and_no_page_outgrows_a_phone(page, odd):
    name, row = odd
    page.set_viewport_size({"width": 360, "height": 740})

    def follow(link):
        choose(page, link.click)
        expect(page.locator("main")).to_contain_text(name)
        expect(page.locator("main script, img[src=x]")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, page.url

    page.goto("/analyses")
    for title in ("Analyses", "Sweeps", f"{name}@1", "Leaderboard of"):
        follow(page.get_by_role("link", name=title))
    for each in (row, name):
        follow(page.get_by_role("checkbox", name=each, exact=True))
    assert {record["method"] for record in downloaded_csv(page)[1]} == {f"'{row}", name}
    follow(page.locator("a.score").first)

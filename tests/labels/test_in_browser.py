import csv
import subprocess
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.labels.conftest import SIZES
from tests.servers import COMMAND


@contextmanager
def labelling(flags, port=0):
    """The `label` command, which is killed at the end. Yields its address."""
    words = [
        *COMMAND,
        "label",
        "photos",
        "--labels",
        "labels.csv",
        "--port",
        str(port),
        "--workdir",
        "work",
        *flags,
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[2]
        finally:
            server.kill()


def rows(file):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8-sig").splitlines()))


def label_by_keys(tab, truth, count):
    """Confirms a right suggestion, presses a known class's number, and types a new class."""
    for _ in range(count):
        card = tab.locator("#cards > :focus")
        file, known = (
            card.get_attribute("title"),
            tab.locator("#names option").evaluate_all("all => all.map(each => each.value)"),
        )
        name = truth[Path(file).name]
        if card.inner_text().strip() == f"{name}?":
            tab.keyboard.press("Enter")
        elif name in known:
            tab.keyboard.press(str(known.index(name) + 1))
        else:
            tab.keyboard.type(f"t{name}\n")
        expect(tab.locator(f'.labelled[title="{file}"]')).to_have_text(name)


def test_from_an_unlabelled_folder_to_counts_by_keyboard_and_on_a_phone_with_a_kill(browser, truth, flags):
    tab, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    with labelling(flags) as address:
        tab.goto(address)
        label_by_keys(tab, truth, 18)
        tab.keyboard.press("n")
        expect(tab.locator("#cards .suggested")).to_have_count(12)
        label_by_keys(tab, truth, 5)
        tab.keyboard.press("s")
        expect(tab.locator("#cards .skipped")).to_have_count(1)
        tab.keyboard.press("u")
        expect(tab.locator("#cards .skipped")).to_have_count(0)
    tab.keyboard.press("1")
    expect(tab.locator("#problem")).to_contain_text("not saved")
    assert tab.locator("#cards .labelled").count() == 5 and len(rows("labels.csv")) == 23

    with labelling(flags, address.rpartition(":")[2].strip("/")):
        tab.reload()
        expect(tab.locator("#cards .labelled")).to_have_count(5)
        label_by_keys(tab, truth, 12)
        last = tab.locator("#cards > div").last
        last.click()
        tab.locator("#class-buttons button", has_text=truth[Path(last.get_attribute("title")).name]).click()
        expect(tab.locator("#accuracy")).to_contain_text("latest 6 images drawn at random")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        tab.click("nav >> text=Classes")
        tab.get_by_label("The name of blue").fill("<img src=x onerror=alert(1)>")
        tab.keyboard.press("Enter")
        tab.locator("#class-list form", has=tab.get_by_label("The name of <img")).get_by_role("link").click()
        expect(tab.locator("#cards p").first).to_have_text("<img src=x onerror=alert(1)>")
        tab.keyboard.press("u")
        tab.click("nav >> text=Counts")
        expect(tab.locator("#counts tbody")).to_contain_text("blue")
        with tab.expect_download() as download:
            tab.click("text=↓ Counts")
        counts = rows(download.value.path())
    assert {row["label"]: int(row["count"]) for row in counts} == SIZES
    assert all(
        int(row["low"]) <= int(row["count"]) < int(row["high"]) or row["label"] == "red" for row in counts
    )
    assert all(truth[Path(row["file"]).name] == row["label"] for row in rows("labels.csv")) and faults == []
    tab.close()


def test_keys_and_clicks_that_come_early_twice_or_late_label_no_other_image(browser, truth, flags):
    tab, held = browser.new_page(), []
    with labelling(flags) as address:
        tab.goto(address)
        expect(tab.locator("#cards > :focus")).to_have_count(1)
        tab.route("**/label", lambda route: held.append(route), times=1)
        with tab.expect_request("**/label"):
            tab.keyboard.type("tred\nts")
        tab.wait_for_timeout(100)
        held[0].continue_()
        expect(tab.locator("#cards .labelled")).to_have_count(1)
        tab.keyboard.type("un\n")
        expect(tab.locator("#cards .labelled")).to_have_text(["red", "sun"])
        tab.locator("#class-buttons button").first.dblclick()
        tab.keyboard.type("2" * 14 + "s1z")
        expect(tab.locator("#cards .skipped")).to_have_count(1)
        tab.keyboard.press("u")
        expect(tab.locator("#cards .skipped")).to_have_count(0)
        assert [row["label"] for row in rows("labels.csv")] == ["red", "sun", "red", *["sun"] * 14]

        tab.request.post(f"{address}round", data={"after": 1})
        tab.evaluate(
            "dispatchEvent(new Event('focus')); document.querySelector('#class-buttons button').click()"
        )
        expect(tab.locator("#problem")).to_contain_text("Another tab")
        expect(tab.locator("#title")).to_have_text("round 2")
        tab.click("nav >> text=Suspects")
        expect(tab.locator("#confirm")).to_contain_text("Change to")
        tab.click("#skip")
        expect(tab.locator("#cards > div").nth(1)).to_be_focused()
        assert len(rows("labels.csv")) == 17
    tab.close()

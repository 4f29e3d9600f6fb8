import csv
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cdfsl_bench import Classifier, evaluate
from cdfsl_bench.web.labelling import create_labelling_app


class Tab:
    def __init__(self, desk, truth):
        self.client, self.truth = TestClient(create_labelling_app(desk, ["testserver"], None)), truth

    def get(self, address, **query):
        return self.client.get(address, params=query).json()

    def post(self, address, **body):
        return self.client.post(address, json=body).json()

    def label_round(self):
        for card in self.get("state")["cards"]:
            state = self.post("label", file=card["file"], label=self.truth[Path(card["file"]).name])
        return self.post("round", after=state["round"])


@pytest.fixture
def tab(new_desk, truth):
    return Tab(new_desk(), truth)


def stored(name="labels.csv", delimiter=","):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def labels():
    return {row["file"]: row["label"] for row in stored()}


def test_suggestions_are_never_stored_and_drawn_images_have_none(tab):
    state = tab.label_round()
    picked, drawn = (
        [each for each in state["cards"] if each.get("at_random", False) == kind] for kind in (False, True)
    )
    assert len(picked) == 12 and all(each["suggestion"] for each in picked)
    assert len(drawn) == 6 and not any(each["suggestion"] for each in drawn)
    assert len(stored()) == 18 and sum(row["drawn"] == "at random" for row in stored()) == 6
    assert not labels().keys() & {each["file"] for each in state["cards"]} and state["accuracy"] is None


def test_accuracy_comes_from_what_was_predicted_before_each_drawn_image_was_labelled(tab):
    cards = tab.label_round()["cards"]
    for card in cards[:12]:
        assert tab.post("label", file=card["file"], label="odd")["accuracy"] is None
    for card in cards[12:15]:
        tab.post("label", file=card["file"], label=tab.truth[Path(card["file"]).name])
    tab.post("label", file=cards[15]["file"], label="odd")
    state = tab.post("label", file=cards[16]["file"])
    assert (state["accuracy"]["percent"], state["accuracy"]["images"], state["skipped_at_random"]) == (
        75,
        4,
        1,
    )
    assert (
        tab.post("round", after=2)["accuracy"]
        == tab.post("rename", old="red", new="crimson")["accuracy"]
        == state["accuracy"]
    )


def test_classes_are_made_renamed_and_merged_and_each_step_is_undone(tab):
    card = tab.label_round()["cards"][0]
    steps = [
        ("add", {"name": " sky  blue "}),
        ("label", {"file": card["file"], "label": "sky blue"}),
        ("rename", {"old": "red", "new": "Red"}),
        ("rename", {"old": "sky blue", "new": "blue"}),
        ("label", {"file": card["file"], "shown": "blue"}),
    ]
    history = [(tab.get("state"), labels(), tab.post(address, **body)["change"]) for address, body in steps]
    assert set(labels().values()) == {"Red", "green", "blue"} and [
        each["file"] for each in tab.get("gallery")
    ] == [card["file"]]
    for state, table, change in reversed(history):
        tab.post("undo", change=change)
        assert (tab.get("state"), labels()) == (state, table)


@pytest.mark.parametrize("name", ["", "=1+1", "unknown", "NA", "red, green", "x" * 101])
def test_a_name_that_a_table_could_not_hold_is_refused(tab, name):
    card = tab.label_round()["cards"][0]
    before = labels()
    assert (
        tab.client.post("label", json={"file": card["file"], "label": name}).status_code == 400
        and labels() == before
    )


def test_two_servers_lose_nothing_and_neither_overwrites_the_others_label(tab, new_desk, truth):
    other, files = Tab(new_desk(), truth), [f"photos/{name}" for name in truth]
    with ThreadPoolExecutor(8) as threads:
        list(
            threads.map(lambda at: (tab, other)[at % 2].post("label", file=files[at], label="red"), range(40))
        )
    assert labels() == dict.fromkeys(files[:40], "red")
    assert 'labelled "red" elsewhere' in other.post("label", file=files[0], label="green")["detail"]
    change = tab.post("label", file=files[0], label="blue", shown="red")["change"]
    other.post("label", file=files[0], label="green", shown="blue")
    tab.post("undo", change=change)
    assert (
        labels()[files[0]] == "green"
        and tab.post("round", after=1)["round"] == other.post("round", after=1)["round"] == 2
    )


def test_a_table_that_a_spreadsheet_saved_keeps_its_edits_columns_and_rows(tab):
    cards, rows = tab.label_round()["cards"], stored()
    rows[0]["label"], rows[1]["label"] = "grün", ""
    lines = [
        f'{row["label"]};{row["file"].replace("/", chr(92))};{row["drawn"]};"a; b"' for row in reversed(rows)
    ]
    Path("labels.csv").write_text(
        "\r\n".join(["Label;File;drawn;Notes", *lines, "red;elsewhere.png;;", ";;;"])
    )
    state = tab.post("label", file=cards[0]["file"], label="red")
    assert (state["labelled"], state["elsewhere"], state["lost"]) == (18, 1, 1) and {
        "name": "grün",
        "labels": 1,
    } in state["classes"]
    after = stored(delimiter=";")
    assert [row["Notes"] for row in after[:18]] == ["a; b"] * 18 and after[-1]["File"] == cards[0]["file"]


def test_labels_that_an_older_copy_overwrote_are_offered_back(tab):
    tab.label_round()
    older = Path("labels.csv").read_bytes()
    tab.label_round()
    whole = stored()
    Path("labels.csv").write_bytes(older)
    assert (
        tab.get("state")["lost"] == 18 and tab.post("lost", restore=True)["lost"] == 0 and stored() == whole
    )


def test_so_are_labels_that_it_shows_blank_or_as_they_were(tab):
    tab.label_round()
    (first, name), (second, _), *_ = labels().items()
    older = Path("labels.csv").read_text().replace(f"{second},{labels()[second]}", f"{second},NA")
    tab.post("label", file=first, label="purple", shown=name)
    whole = labels()
    Path("labels.csv").write_text(older)
    assert tab.get("state")["lost"] == 2 and tab.post("lost", restore=True)["lost"] == 0 and labels() == whole


def test_whole_paths_and_a_class_that_a_spreadsheet_renamed_change_no_figure(tab):
    tab.label_round()
    before, table = tab.label_round(), Path("labels.csv")
    table.write_text(table.read_text().replace(",red,", ",rot,").replace("photos/", f"{Path.cwd()}/photos/"))
    table.chmod(0o600)
    after = tab.get("state")
    assert all(after[each] == before[each] for each in ("accuracy", "labelled", "lost"))
    tab.post("label", file=after["cards"][0]["file"], label="ROT")
    assert stored()[-1]["label"] == "rot" and table.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "content",
    [
        b"notes\nmine",
        b'file,label\n"a.png,red',
        b"file,label\na.png,gr\xfcn",
        b"file,label\na.png,x\na.png,y",
    ],
)
def test_a_table_that_cannot_be_read_is_left_as_it_is(tab, truth, content):
    Path("labels.csv").write_bytes(content)
    answer = tab.client.post("label", json={"file": f"photos/{next(iter(truth))}", "label": "red"})
    assert (
        answer.status_code == 400
        and "labels.csv" in answer.text
        and Path("labels.csv").read_bytes() == content
    )


def test_a_journal_that_a_kill_cut_short_goes_on(tab):
    state, journal = tab.label_round(), Path("labels.csv.journal")
    journal.write_bytes(journal.read_bytes() + b'\n{"format": 1, "eve')
    tab.post("add", name="more")
    assert tab.get("state")["cards"] == state["cards"] and tab.get("state")["classes"][-1]["name"] == "more"


def test_a_wrong_label_is_the_first_suspect(tab):
    tab.label_round()
    file = next(file for file, label in labels().items() if label == "red")
    tab.post("label", file=file, label="green", shown="red")
    assert tab.get("suspects")[0] == {"file": file, "label": "green", "suggestion": "red", "skipped": False}
    assert file in [each["file"] for each in tab.get("gallery", name="green")]


@pytest.mark.parametrize("table", ["labels.csv", "photos/labels.csv", "other/place/mine.csv"])
def test_the_table_and_the_downloads_serve_the_other_commands(new_desk, truth, small, workdir, table):
    for name in list(truth)[:20]:
        truth[f"=é, {name}"] = truth.pop(name)
        Path("photos", name).rename(f"photos/=é, {name}")
    before = {file: file.read_bytes() for file in Path("photos").iterdir()}
    tab = Tab(new_desk(table), truth)
    tab.label_round(), tab.label_round(), tab.label_round()
    assert not any(row["file"].startswith("=") for row in stored(table))
    assert (
        evaluate(table, ways=2, shots=1, queries=1, episodes=20, workdir=workdir.root, **small)["accuracy"]
        > 80
    )
    Path("got.safetensors").write_bytes(tab.client.get("classifier.safetensors").content)
    counts = Classifier.load("got.safetensors").count("photos", checked=table, workdir=workdir.root)
    assert counts.checked == 18 and {each.label: each.count for each in counts.classes} == {
        "red": 50,
        "green": 30,
        "blue": 10,
    }
    assert tab.client.get("labels.csv").content == Path(table).read_bytes()
    assert all(file.read_bytes() == content for file, content in before.items())


def test_only_our_page_writes_and_only_the_folders_images_are_served(new_desk, truth, tmp_path):
    name = next(iter(truth))
    shutil.move(f"photos/{name}", "outside.png")
    Path("photos/link.png").symlink_to(tmp_path / "outside.png")
    tab, inside = Tab(new_desk(), truth), f"photos/{list(truth)[1]}"
    assert Image.open(io.BytesIO(tab.client.get("image", params={"file": inside}).content)).size == (24, 24)
    for file in ("outside.png", "photos/../outside.png", str(tmp_path / "outside.png"), "photos/link.png"):
        assert tab.client.get("image", params={"file": file}).status_code == 404
        assert tab.client.post("label", json={"file": file, "label": "red"}).status_code == 400
    body = {"file": inside, "label": "red"}
    assert tab.client.post("label", json=body, headers={"Origin": "http://other.example"}).status_code == 403
    assert (
        tab.client.post(
            "label", content=str(body).replace("'", '"'), headers={"Content-Type": "text/plain"}
        ).status_code
        == 403
    )
    assert tab.client.get("state", headers={"Host": "other.example"}).status_code == 400
    assert not Path("labels.csv").exists()


def test_with_a_token_nothing_answers_without_it(new_desk):
    client = TestClient(create_labelling_app(new_desk(), ["*"], "secret"))
    for address in ("", "state", "static/label.js", "labels.csv"):
        assert [
            client.get(f"{start}/{address}").status_code for start in ("/secret", "", "/secre", "/é")
        ] == [200, 403, 403, 403]

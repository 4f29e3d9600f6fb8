"""The two guides' own commands, on the tiny model."""

import csv
import re
import shlex
import subprocess
from pathlib import Path

import httpx

from tests import manual
from tests.labels.conftest import SIZES, save_loose
from tests.labels.test_in_browser import labelling
from tests.servers import COMMAND, clean_environment
from tests.tiny import write_images
from tests.web.conftest import serving


def test_the_walkthrough_leads_to_a_verdict_a_classifier_and_a_table(cli, tiny_model, tmp_path, monkeypatch):
    page = manual.page("walkthrough.md")
    for size, small in {
        "vit_small_patch16_224.dino, image_size: 112": f"{tiny_model}, image_size: 16",
        "2000": "20",
        "trials: 30": "trials: 2\n  episodes: 20",
    }.items():
        assert size in page
        page = page.replace(size, small)
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "leaves", 0, [""] * 5, 40)
    Path("leaves.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])

    printed = {}
    for command, file in manual.commands_of(page):
        if command == "sweep leaves.yaml":
            # Ray needs a process of its own.
            environment = clean_environment(CDFSL_WORKDIR=str(tmp_path / "work"), COLUMNS="80", LINES="24")
            done = subprocess.run(
                [*COMMAND, *command.split()], capture_output=True, text=True, env=environment
            )
            status, out, error = done.returncode, done.stdout, done.stderr
        elif command == "serve":
            with serving(tmp_path / "work") as address:
                status, out, error = 0, httpx.get(address).text, ""
        else:
            status, out, error = cli(*shlex.split(command))
        assert status == 0, (command, error)
        printed[file or command] = out

    screen = printed["sweep leaves.yaml"].splitlines()[-24:]
    for start in ("Δ is paired", "Verdict", "Next"):
        assert any(line.startswith(start) for line in screen), screen
    assert cli(*shlex.split(screen[-3])[1:])[1] == printed["results leaves"]
    assert Path("leaves.safetensors").exists()
    assert "first-block (tau.0=2)" in printed["table.tex"] and "first-block (tau.0=2)" in printed["serve"]
    assert "curve-first-block.pdf" in Path("figures/page.tex").read_text()
    mark = "Imported from leaves.zip, not scored here: every row.\n"
    assert printed["results leaves --workdir theirs"].replace(mark, "") == printed["results leaves"]
    assert out.strip().endswith("holds.")


def test_the_guide_to_labelling_leads_to_labels_counts_and_a_server(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, small = save_loose(tmp_path / "photos"), ["--model", tiny_model, "--image-size", "16"]
    for seed, (folder, count) in enumerate({"checked": 4, "new": 10}.items(), 1):
        for name, size in SIZES.items():
            save_loose(tmp_path / folder / name, {name: count}, seed * size)
    printed = {}
    for command, file in manual.commands_of(manual.page("labelling.md")):
        name, *words = shlex.split(command)
        if name == "label":
            assert words == ["photos", "--labels", "labels.csv"]
            with labelling(small) as address:
                for card in httpx.get(f"{address}state", timeout=60).json()["cards"]:
                    label = truth[Path(card["file"]).name]
                    httpx.post(f"{address}label", json={"file": card["file"], "label": label})
            continue
        if name == "serve":
            with serving(tmp_path, *words) as address, next(Path("new").rglob("*.*")).open("rb") as image:
                answer = httpx.post(
                    f"{address.removesuffix('/predict')}/api/v1/predict", files={"images": image}, timeout=60
                )
            continue
        if name in ("fit", "pick"):
            words += small
        status, printed[file or name], error = cli(name, *words)
        assert status == 0, (command, error)

    assert len(printed["next.csv"].splitlines()) == 21 and "corrected by 6" in " ".join(
        printed["count"].split()
    )
    rows = list(csv.DictReader(printed["new.csv"].splitlines()))
    shares = [float(row["probability"]) for row in rows]
    assert len(rows) == 30 and shares == sorted(shares)
    assert (
        "12 in 3 classes" in printed["score"]
        and Path("leaves.onnx").exists()
        and list(Path("evidence").rglob("*.png"))
    )
    assert answer.json()[0]["label"] == next(
        row["label"] for row in rows if row["image"].endswith(image.name)
    )

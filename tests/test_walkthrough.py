"""The walk-through's own commands, on the tiny model."""

import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.servers import COMMAND, clean_environment
from tests.tiny import write_images

PAGE = (Path(__file__).parents[1] / "docs" / "walkthrough.md").read_text()


def test_the_walkthrough_leads_to_a_verdict_a_classifier_and_a_table(cli, tiny_model, tmp_path, monkeypatch):
    page = PAGE
    for size, small in {
        "facebook/dinov2-small, image_size: 112": f"{tiny_model}, image_size: 16",
        "2000": "20",
        "trials: 30": "trials: 2\n  episodes: 20",
    }.items():
        assert size in page
        page = page.replace(size, small)
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "leaves", 0, [""] * 5, 40)
    shutil.copytree("leaves/class-3", "new")
    Path("leaves.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])

    printed = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        command, _, file = line.removeprefix("cdfsl-bench ").partition(" > ")
        if command == "sweep leaves.yaml":
            # Ray needs a process of its own.
            environment = clean_environment(CDFSL_WORKDIR=str(tmp_path / "work"), COLUMNS="80", LINES="24")
            done = subprocess.run(
                [*COMMAND, *command.split()], capture_output=True, text=True, env=environment
            )
            status, out, error = done.returncode, done.stdout, done.stderr
        else:
            status, out, error = cli(*shlex.split(command))
        assert status == 0, (line, error)
        printed[file or command] = out

    screen = printed["sweep leaves.yaml"].splitlines()[-24:]
    for start in ("Δ is paired", "Verdict on", "Next"):
        assert any(line.startswith(start) for line in screen), screen
    assert cli(*shlex.split(screen[-3])[1:])[1] == printed["results leaves"]
    assert len(list(csv.DictReader(printed["labels.csv"].splitlines()))) == 40
    assert "first-block (tau.0=2)" in printed["table.tex"]
    assert "curve-first-block.pdf" in Path("figures/page.tex").read_text()
    mark = "Imported from leaves.zip, not scored here: every row.\n"
    assert printed["results leaves --workdir theirs"].replace(mark, "") == printed["results leaves"]
    assert out.strip().endswith("holds.")

import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from cdfsl_bench.report import print_table, render
from tests.stored import store_faithfulness, store_sweep

AWKWARD = [
    "=1+1",
    "-2",
    "@SUM(A1)",
    "[a]_50% & $x^2$ #~",
    "*\\input{x}} a--b",
    "<script>|`é` τ 猫 🙂 ą",
    "[bold]:smile:",
    "a_very_long_name_" * 5,
]


@pytest.fixture
def awkward(database, load):
    store_sweep(
        database,
        "50%_&",
        targets=("+a_b|c", "isic"),
        shots=(5,),
        seeds=(0, 1),
        extra=dict.fromkeys(AWKWARD, 1),
    )
    return load()


def printed(board, width):
    console = Console(width=width, file=io.StringIO())
    print_table(board, console)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [30, 80, 200])
def test_the_terminal_never_crops_a_number(awkward, width):
    text = printed(awkward, width)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for record in awkward.records():
        if record["method"] != "source-baseline" and record["ci_data"]:
            numbers = "{accuracy:.2f} {ci_data:.2f} {ci_episodes:.2f} {delta:+.2f}"
            numbers += " {delta_ci:.2f} {delta_ci_episodes:.2f}"
            assert any(numbers.format(**record) in line for line in lines)
    assert "…" not in text
    if width >= 80:
        assert max(map(len, text.splitlines())) <= width
        assert "[bold]:smile:" in text


def test_csv_holds_the_records_and_no_formula(awkward):
    rows = list(csv.DictReader(io.StringIO(render(awkward, "csv"))))
    for row, record in zip(rows, json.loads(render(awkward, "json")), strict=True):
        for key in ("method", "dataset"):
            assert row[key] == "'" * (record[key][0] in "=+-@") + record[key]
        assert float(row["delta"]) == record["delta"]
        assert json.loads(row["options"]) == record["options"]


def test_markdown_keeps_names_as_text_and_ties_bold(awkward):
    tokens = MarkdownIt().enable("table").parse(render(awkward, "markdown"))
    inline = [token.children for token in tokens if token.type == "inline"]
    alone = [parts[0].content for parts in inline if [part.type for part in parts] == ["text"]]
    assert set(AWKWARD) <= set(alone)
    bold = [
        parts[at + 1].content
        for parts in inline
        for at, part in enumerate(parts)
        if part.type == "strong_open"
    ]
    assert sorted(bold) == sorted(f"{cell.accuracy.mean:.2f}" for cell in awkward.cells if cell.best)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_and_fits_the_page(awkward, database, load, tmp_path, packages):
    store_faithfulness(database)
    targets = ("chestx", "isic", "eurosat", "cropdiseases", "fifth")
    standard = {"model": "vit_small_patch16_224.dino", "image_size": 224, "standard": True}
    store_sweep(
        database,
        "wide",
        targets=targets,
        source="miniimagenet",
        shots=(1,),
        selection="source-validation",
        **standard,
    )
    text = "".join(render(board, "latex") for board in (awkward, load("rollout"), load("wide")))
    assert "72.15" in text
    bold = re.findall(r"\\textbf\{(.*?)\}", render(awkward, "latex"))
    assert sorted(bold) == sorted(f"{cell.accuracy.mean:.2f}" for cell in awkward.cells if cell.best)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        + f"\n{text}\\end{{document}}\n"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-1500:]
    assert "too large" not in done.stdout and "Overfull" not in done.stdout


def test_a_faithfulness_sweep_shows_its_table(database, load):
    store_faithfulness(database)
    board = load()
    assert board.records() == []
    for text in (printed(board, 80), *(render(board, each) for each in ("csv", "json", "markdown", "latex"))):
        assert "min fusion" in text and "0.312" in text

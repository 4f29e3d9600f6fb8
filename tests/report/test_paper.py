"""The table that papers print, curves, and a sweep's last screen."""

import io
import json
import re
import shutil
import subprocess

import pytest
from fastapi.testclient import TestClient
from rich.console import Console

from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.report.table.curves import curves
from cdfsl_bench.report.writers.terminal import print_finished
from cdfsl_bench.web.app import create_app
from tests.report.scoring import scored
from tests.stored import make_protocol, store_results, store_sweep
from tests.web.reading import part

JAPANESE = "注意の温度を調整した新しい手法の名前"


def markdown(cli, *arguments):
    status, out, error = cli("results", *arguments, "--layout", "paper", "--format", "markdown")
    assert status == 0, error
    table, caption = out.split("\n\n")
    headings, _, *lines = ([each.strip() for each in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(headings, line, strict=True)) for line in lines if line[1]], caption


def store_curves(database):
    """Accuracy falls by 4 points for each unit of τ in block 11."""
    pairs = []
    for dataset in ("leaves", "rocks"):
        protocol = make_protocol(dataset, episodes=100)
        pairs.append(scored("pretrained", 66, protocol, dataset=dataset))
        grid = [{"tau.11": tau, "head": head} for tau in (0, 1) for head in ("cosine", "prototype")]
        for name, rows in ((JAPANESE, [{"tau.11": tau} for tau in (2, 0, 1)]), ("grid", grid)):
            for values in rows:
                tau, entry = values["tau.11"], {"varied": {"method": name, "values": values}}
                method = {"adjustment": Adjustment(tau={11: tau}), "head": values.get("head", "prototype")}
                label = f"{name} {' '.join(map(str, values.values()))}"
                pairs.append(scored(label, 70 - 4 * tau, protocol, dataset=dataset, entry=entry, **method))
    store_results(database, "ablation", pairs)


@pytest.mark.parametrize("interval", ["data", "episodes"])
def test_a_method_has_one_line_with_the_chosen_interval(database, load, cli, interval):
    store_sweep(database, episodes=100)
    lines, caption = markdown(cli, "demo", "--interval", interval)
    assert ("episodes only" in caption) == (interval == "episodes") and "†" in caption
    groups = [f"{name} {shots}-shot" for name in ("eurosat", "isic", "Average") for shots in (1, 5)]
    assert list(lines[0]) == ["Method", *groups]
    by_name = {line["Method"].rstrip("†"): line for line in lines}
    cells = [cell for cell in load().cells if cell.column.role == "target"]
    assert len(lines) == len({cell.row for cell in cells})
    for cell in cells:
        record, bold = cell.record(), "**" * cell.best
        half = "n/a" if record[f"ci_{interval}"] is None else f"{record[f'ci_{interval}']:.2f}"
        found = by_name[record["method"]][f"{record['dataset']} {record['shots']}-shot"]
        assert found == f"{bold}{record['accuracy']:.2f}{bold} ±{half}"
    mean = sum(
        each.accuracy.mean for each in cells if (each.row.name, each.column.protocol.shots) == ("tim", 5)
    )
    assert by_name["tim"]["Average 5-shot"].startswith(f"{mean / 2:.2f} ")


def test_several_sweeps_share_lines_and_name_their_backbones(database, cli):
    small = {"source": None, "shots": [5], "episodes": 20, "trials": 2}
    store_sweep(database, "a", targets=["moss"], **small)
    store_sweep(database, "b", targets=["rocks"], **small)
    store_sweep(database, "c", targets=["moss"], model="resnet18", **small)
    lines, _ = markdown(cli, "a", "b", "c", "--methods", "pretrained,tuned")
    assert [(line["Method"], line["Backbone"][:6], bool(line["rocks 5-shot"])) for line in lines] == [
        ("pretrained", "dinov2", True),
        ("pretrained", "resnet", False),
        ("tuned†", "dinov2", True),
        ("tuned†", "resnet", False),
    ]

    def deltas(*sweeps):
        records = json.loads(cli("results", *sweeps, "--format", "json")[1])
        return {(each["method"], each["dataset"], each["model"]): each["delta"] for each in records}

    assert deltas("a", "b", "c") == deltas("a") | deltas("b") | deltas("c")


def test_a_curve_is_paired_with_the_untouched_value(database, load):
    store_curves(database)
    line, grid = curves(load())
    deltas = {(each["method"], each["dataset"]): each for each in load().records()}
    for column, points in line.points.items():
        assert [(point.across, point.gap and point.gap.sign) for point in points] == [
            ("0", 1),
            ("1", None),
            ("2", -1),
        ]
        # τ = 1 is `pretrained`, which the table's differences are against.
        record = deltas[f"{JAPANESE} 0", column.dataset]
        assert (points[0].gap.mean, points[0].reach) == (record["delta"], record["delta_ci"])
        assert [(each.across, each.down) for each in grid.points[column] if not each.gap] == [
            ("1", "prototype")
        ]
    page = TestClient(create_app(database)).get("/sweeps/ablation")
    assert f"{record['delta']:+.2f} ±{record['delta_ci']:.2f}" in part(page, "section", "curve-1")
    assert f"{record['accuracy']:.1f}*" in part(page, "section", "curve-2")


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_the_table_and_curves_compile_to_one_page_at_full_size(database, cli, tmp_path, engine):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not installed")
    store_curves(database)
    table = cli("results", "--layout", "paper", "--figures", tmp_path)[1]
    page = tmp_path / "page.tex"
    assert JAPANESE[:6] in table and table in page.read_text()
    # The table's own width, before anything may shrink it.
    page.write_text(
        page.read_text().replace(r"\ifdefined\resizebox", r"\typeout{WIDTH \the\wd0}\ifdefined\resizebox")
    )
    command = [engine, "-interaction=nonstopmode", "-halt-on-error", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "(1 page" in done.stdout and "Overfull" not in done.stdout, done.stdout[
        -1500:
    ]
    assert float(re.search(r"WIDTH ([\d.]+)pt", done.stdout)[1]) < 400


def test_a_large_sweep_ends_with_its_verdict_and_a_command_on_one_screen(database, load):
    store_sweep(database, targets=("chestx", "isic", "eurosat", "cropdiseases"), episodes=100)
    console = Console(width=80, height=24, file=io.StringIO())
    print_finished(load(), console, {"Next:": "cdfsl-bench results demo", "Or:": "cdfsl-bench serve"})
    screen = "\n".join(console.file.getvalue().splitlines()[-23:])
    assert "Δ is paired" in screen and screen.endswith("cdfsl-bench serve")
    assert "chestx 5-shot: tuned beats source-baseline" in screen and screen.count("-shot: tuned") == 8


def test_a_result_shows_its_confusions_or_says_why_not(database):
    (entry, result), old = scored("mine", 60), scored("old", 60, head="lda")
    counts = {"<b>oak": {"<b>oak": 6, "elm": 2}, "elm": {"elm": 8}}
    pair = entry, type(result)(**vars(result) | {"confusion": counts})
    ids, client = store_results(database, "demo", [pair, old]), TestClient(create_app(database))
    shown, missing = (part(client.get(f"/results/{each}"), "section", "confusion") for each in ids)
    assert "75.025.0" in shown and "<b>oak as elm 25.0% (2)" in shown
    assert "stored without a confusion matrix" in missing

"""The table that papers print, curves, and a sweep's last screen."""

import io
import json
import re
import shutil
import subprocess
from statistics import fmean

import pytest
from fastapi.testclient import TestClient
from rich.console import Console

from cdfsl_bench.records.features import Metric
from cdfsl_bench.records.method import Adjustment
from cdfsl_bench.report.table.curves import curves
from cdfsl_bench.report.writers.terminal import print_finished
from cdfsl_bench.web.app import create_app
from tests.report.scoring import scored, training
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


def finished(table):
    console = Console(width=80, file=io.StringIO())
    print_finished(table, console, {"Next:": "cdfsl-bench results demo", "Or:": "cdfsl-bench serve"})
    return console.file.getvalue()


def test_a_large_sweep_ends_with_a_verdict_for_each_column_and_a_command(database, load):
    store_sweep(database, targets=("chestx", "isic", "eurosat", "cropdiseases"), episodes=100)
    notes, _, ending = finished(load()).partition("\nVerdict\n")
    assert "Δ is paired" in notes and ending.endswith("cdfsl-bench serve\n")
    assert "chestx, 5-way 5-shot: tuned beats source-baseline" in ending and ending.count("-shot: tuned") == 8


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_a_table_fits_80_columns_with_no_name_or_heading_folded(database, load, seeds):
    labels = {"selection": "held-out-images", "labels": 400}
    rows = [scored("source-baseline", 60, training=training(seed)) for seed in seeds]
    rows += [
        scored("unlabelled-metric", 85, head="lda"),
        scored("learned-metric", 84, entry=labels, head="cosine"),
    ]
    store_results(database, "run", rows)
    lines = finished(load()).splitlines()
    assert max(map(len, lines)) <= 80 and "inductive, with target labels:" in lines
    [headings] = [line.split() for line in lines if line.startswith("method")]
    assert headings[-2:] == ["labels", "tie"] and ("sd" in headings) == (len(seeds) > 1)
    assert {"unlabelled-metric", "learned-metric†"} <= {line.split()[0] for line in lines if line}


def store_targets(database, name, accuracies, pool="all", **sampling):
    """Returns the mean of the rows' accuracies."""
    rows = [
        scored("pretrained", accuracy, protocol, dataset=dataset, entry={"pool": pool})
        for dataset, accuracy in accuracies.items()
        for protocol in [make_protocol(dataset, pool, episodes=50, **sampling)]
    ]
    store_results(database, name, rows)
    return f"{fmean(result.scores.episodes.mean(dtype=float) for _, result in rows):.2f}"


def figures(line):
    return {title: text.split()[0] for title, text in line.items() if title != "Method"}


@pytest.mark.parametrize(
    ("other", "titles"),
    [
        ({"ways": 10}, ["Average 5-way 5-shot", "Average 10-way 5-shot"]),
        ({"queries": 5}, ["Average (15 queries) 5-shot", "Average (5 queries) 5-shot"]),
        ({"seed": 1}, ["Average (seed 0) 5-shot", "Average (seed 1) 5-shot"]),
        ({"pool": "report"}, ["Average 5-shot", "Average (report pool) 5-shot"]),
    ],
)
def test_no_average_mixes_protocols(database, cli, other, titles):
    means = [
        store_targets(database, "easy", {"moss": 92, "rocks": 86}),
        store_targets(database, "hard", {"moss": 70, "rocks": 58}, **other),
    ]
    [line], _ = markdown(cli, "easy", "hard")
    found = figures(line)
    assert len(found) == 6 and {title: found[title] for title in found if "Average" in title} == dict(
        zip(titles, means, strict=True)
    )
    printed = cli("results", "easy", "hard")[1]
    assert re.findall(r"Average over 2 targets.*?pretrained +([\d.]+)", printed, re.S) == means


@pytest.mark.parametrize("shots", [1, 5])
def test_a_report_pool_is_marked_beside_a_whole_set_and_never_averaged_with_it(database, cli, shots):
    whole = store_targets(database, "whole", {"moss": 92})
    half = store_targets(database, "half", {"rocks": 60}, pool="report", shots=shots)
    [line], caption = markdown(cli, "whole", "half")
    assert figures(line) == {"moss 5-shot": whole, f"rocks (report pool) {shots}-shot": half}
    assert "report pool" not in caption


@pytest.mark.parametrize(("tau", "lines"), [(0.3, 1), (0.5, 2)])
def test_metric_rows_of_one_name_are_one_line_only_if_they_are_one_method(database, cli, tau, lines):
    for name, value in (("moss", 0.3), ("rocks", tau)):
        cut = {"selection": "held-out-images", "seed": 0, "images_per_class": 20, "labelled": False}
        method = {
            "metric": Metric(pool=name, images=100, data=name, **cut),
            "adjustment": {"tau": {0: value}},
        }
        store_results(
            database, name, [scored("mine", 70, make_protocol(name, episodes=20), dataset=name, **method)]
        )
    assert (
        cli("results", "moss", "rocks", "--layout", "paper", "--format", "markdown")[1].count("| mine")
        == lines
    )


def test_a_result_shows_its_confusions_or_says_why_not(database):
    (entry, result), old = scored("mine", 60), scored("old", 60, head="lda")
    counts = {"<b>oak": {"<b>oak": 6, "elm": 2}, "elm": {"elm": 8}}
    pair = entry, type(result)(**vars(result) | {"confusion": counts})
    ids, client = store_results(database, "demo", [pair, old]), TestClient(create_app(database))
    shown, missing = (part(client.get(f"/results/{each}"), "section", "confusion") for each in ids)
    assert "75.025.0" in shown and "<b>oak as elm 25.0% (2)" in shown
    assert "stored without a confusion matrix" in missing

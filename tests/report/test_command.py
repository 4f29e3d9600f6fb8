import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from cdfsl_bench.charts.printing import figure_of
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.method import Adjustment, Readout
from cdfsl_bench.records.options import overlay
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.report import notes
from cdfsl_bench.report.charts.figures import figure_grids
from tests.report.scoring import scored
from tests.stored import (
    make_entry,
    make_method,
    make_protocol,
    make_result,
    store_faithfulness,
    store_results,
    store_sweep,
)


def test_results_prints_the_same_table_each_time(cli, database):
    store_sweep(database)
    status, table, _ = cli("results")
    assert status == 0 and cli("results", "demo@1")[1] == table
    words = " ".join(table.split())
    for fact in (
        "tuned†",
        "uses target labels",
        "looked at once",
        "Our reading",
        "standard copy has",
        "tau: {9: ",
    ):
        assert fact in words
    records = json.loads(
        cli("results", "--format", "json", "--methods", "paper, tuned,", "--against", "tim")[1]
    )
    assert {(each["method"], each["baseline"]) for each in records} == {("paper", "tim"), ("tuned", "tim")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dmeo"], 'Did you mean "demo"'),
        (["demo", "--methods", "tunde"], 'no row "tunde". Did you mean "tuned"'),
        (["demo", "--against", "zzz"], "Choose from: pretrained"),
        (["--format", "tex"], 'Did you mean "latex"'),
        (["rollout", "--winner", "out"], "no winner"),
        (["rollout", "--figures", "out"], "nothing to draw"),
    ],
)
def test_a_mistake_names_the_way_out(cli, database, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    store_sweep(database, targets=("eurosat",), shots=(5,), source=None)
    store_faithfulness(database)
    status, out, err = cli("results", *arguments)
    assert (status, out) == (2, "") and message in err
    assert not (tmp_path / "out").exists()


def test_results_needs_no_torch(database, workdir):
    store_faithfulness(database)
    blocked = "import sys; sys.modules['torch'] = None; from cdfsl_bench.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", blocked, "results", "--workdir", workdir.root], capture_output=True
    )
    assert b"min fusion" in done.stdout, done.stderr


def test_figures_draw_the_stored_numbers(cli, database, load, tmp_path):
    store_sweep(database, targets=("eurosat",), shots=(5,), extra={"$\\bad{$ 猫": 1})
    assert cli("results", "--figures", tmp_path / "new")[0] == 0
    written = {path.name: path.read_bytes()[:4] for path in (tmp_path / "new").iterdir()}
    assert written == dict.fromkeys(["differences.pdf", "source-target.pdf", "tau.pdf"], b"%PDF")

    assert cli("results", "--all", "--figures", tmp_path / "all")[0] == 0
    assert {path.name for path in (tmp_path / "all").iterdir()} == set(written)

    board = load(methods=["paper", "tuned"])
    paper, on_source, tuned = board.cells
    differences, source_target, tau = (figure_of(grid).axes[0] for grid in figure_grids(board).values())
    marks = [line.get_xdata()[0] for line in differences.lines if line.get_marker() == "|"]
    assert marks == [paper.delta.mean, tuned.delta.mean]
    assert source_target.lines[0].get_xydata().tolist() == [[on_source.accuracy.mean, paper.accuracy.mean]]
    drawn = [line.get_ydata()[0] for line in tau.lines if line.get_marker() == "o"]
    assert drawn == [1] * 9 + [*tuned.method.adjustment.tau.values()]


def test_temperatures_for_each_head_are_a_heat_map_and_a_short_note(database, load):
    tau = {0: (0.5, 2.0, 1.0), 1: 0.25, 11: (3.0, 0.0, 1.5)}
    marks = {"selection": "held-out-images"}
    store_results(database, "run", [scored("tuned", 70, entry=marks, adjustment=Adjustment(tau=tau))])
    texts = [float(text.get_text()) for text in figure_of(figure_grids(load())["tau.pdf"]).axes[0].texts]
    assert texts == [0.5, 0.2, *[1] * 9, 3, 2, 0.2, *[1] * 9, 0, 1, 0.2, *[1] * 9, 1.5]
    assert "Settings of tuned for leaves: tau: {1: 0.25, 2 blocks: per head, 0 to 3}." in notes(load())


@pytest.mark.parametrize(
    ("rule", "pool"), [("held-out-images", "report"), ("held-out-classes", "report-classes")]
)
def test_a_winner_file_undoes_the_fixed_options_that_the_search_changed(
    cli, database, workdir, tmp_path, rule, pool
):
    fixed = {
        "tau": {"all": 0.5},
        "mask_cls_from": 5,
        "head": "cosine",
        "readout_weight": 0.5,
        "fusion": "min",
        "features": "multi-block",
    }
    winners = {
        "../a": make_method(adjustment=Adjustment(tau={11: 1 / 3, 2: (0.1, 1 / 7)})),
        "A": make_method(readout=Readout(weight=0.25, discard_ratio=1e-7), head="logistic"),
    }
    marks = {"selection": rule, "pool": pool}
    pairs = [
        (make_entry("tuned", dataset, **marks), make_result(method, make_protocol(dataset, "report"), 70))
        for dataset, method in winners.items()
    ]
    stored = {"name": "x/y", "method": fixed, "protocol": {"seed": 7}, "search": {}, "methods": {"other": {}}}
    store_results(database, "x/y", pairs, spec=stored)
    status, _, err = cli("results", "--winner", tmp_path / "out")
    paths = [Path(line.removeprefix("Wrote ")) for line in err.splitlines() if line.endswith(".yaml")]
    assert status == 0 and len({path.name.lower() for path in paths}) == 2
    for path, (dataset, method) in zip(paths, winners.items(), strict=True):
        spec = SweepSpec.checked(YAML(typ="safe").load(path))
        assert path.parent == tmp_path / "out"
        assert (spec.search, list(spec.methods), spec.backbone.precision) == (None, ["winner"], "bf16")
        assert (spec.protocol.pool, spec.protocol.seed) == (pool, 7)
        assert [target.data for target in spec.targets] == [f"/data/{dataset}"]
        assert rule in spec.methods["winner"].note
        options = overlay(spec.method.given(), spec.methods["winner"].given())
        assert Builder(workdir, tmp_path).build(options, make_method()) == method
        assert Path(spec.methods["winner"].seen) == path.with_suffix(".seen")

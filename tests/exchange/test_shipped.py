"""The results that come with the package."""

import re

import pytest
from fastapi.testclient import TestClient

from cdfsl_bench import load_results
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.web.app import create_app
from tests.manual import ROOT, page
from tests.web.reading import part, row_names


@pytest.fixture
def imported(cli, workdir):
    status, _, error = cli("import", "whole-sets")
    assert status == 0 and "--checkpoints" not in error, error
    return Database(workdir.root)


def test_they_are_those_of_the_shipped_sweep_file(imported):
    with imported.read() as session:
        stored = find_sweep(session, "whole-sets").spec
    assert SweepSpec.model_validate(stored) == read_sweep("whole-sets").spec


def test_the_manual_quotes_them(imported, workdir):
    accuracies = {
        (each["method"], each["dataset"], each["pool"], each["shots"]): each["accuracy"]
        for each in load_results("whole-sets", workdir=workdir.root)
    }
    readme = (ROOT / "README.md").read_text()
    for method, dataset, pool, _ in accuracies:
        pair = " / ".join(f"{accuracies[method, dataset, pool, shots]:.2f}" for shots in (1, 5))
        if method != "target-baseline":
            assert pair in page("findings.md")
            assert (pair in readme) == (pool == "all" or "metric" in method)


def test_the_leaderboard_shows_them_beside_the_published_rows(imported):
    client = TestClient(create_app(imported))
    assert "paper+unlabelled-metric" in row_names(client.get("/"))
    board = client.get("/?sweep=whole-sets")
    assert re.search(r"AttnTemp.*90\.82 ?54\.91", part(board, "table", "board"))
    assert "isic (5,010 report images) differs" in part(board, "section", "notes")

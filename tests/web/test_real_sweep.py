"""The pages of one real sweep: two targets, two training seeds, every kind of row, and a row that fails."""

import json
import shlex

import numpy as np
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import EntryRow, ResultRow
from cdfsl_bench.web.app import create_app
from tests.sweep.running import sweep, write_sweep
from tests.tiny import write_images
from tests.web.reading import part, row_names


@pytest.fixture(scope="module")
def real(tmp_path_factory, tiny_model):
    """Its work folder, its database and a client of its pages."""
    folder = tmp_path_factory.mktemp("real")
    file = write_sweep(
        folder,
        tiny_model,
        source={
            "data": write_images(folder / "source", 0, ["train"] * 3 + ["test"] * 3),
            "epochs": 1,
            "backbone_lr": 1e-3,
            "seeds": [0, 1],
        },
        targets=[
            write_images(folder / name, seed, [""] * 3) for seed, name in enumerate(("moss", "my rocks"), 1)
        ],
        protocol={"ways": 3, "shots": [2], "queries": 3, "episodes": 20, "seed": 3},
        methods={
            # A winner's file has this for its target-baseline, which then needs no workers.
            "logistic": {"head": "logistic", "trained": False},
            "centered": {"head": "centered", "trained": False},
            "adapted": {"finetune": {"steps": 1, "episodes": 2}, "trained": False},
            "broken": {"head": "plugins:broken", "trained": False, "tau": {"0": 0.5}},
        },
        search={"trials": 2, "episodes": 20, "space": {"tau": {"blocks": [2], "low": 0, "high": 2}}},
    )
    sweep(folder / "work", file, status=1)
    database = Database(folder / "work")
    return folder / "work", database, TestClient(create_app(database))


def entries(database):
    with database.read() as session:
        return session.scalars(select(EntryRow).order_by(EntryRow.id)).all()


def command_of(client, entry):
    """Without its work folder, so that a test can run it on another."""
    *words, flag, _ = shlex.split(part(client.get(f"/results/{entry.id}"), "pre", "command"))[1:]
    assert flag == "--workdir"
    return words


def test_a_failed_sweep_shows_its_cause_and_the_rows_that_it_has(real):
    page = real[2].get("/sweeps/small")
    progress = part(page, "section", "progress")
    assert "run 1failed" in progress and "broken" in progress and "Source training" in progress
    assert "status is failed, so rows may be missing" in part(
        real[2].get("/?sweep=small"), "section", "notes"
    )
    names = set(row_names(real[2].get("/?sweep=small")))
    assert {"pretrained", "tuned", "centered", "adapted"} <= names and "broken" not in names


def test_the_pages_of_several_targets_and_seeds_agree_with_the_command(real, cli):
    workdir, _, client = real
    records = json.loads(cli("results", "small", "--format", "json", "--workdir", workdir)[1])
    assert records == client.get("/api/v1/results?sweep=small").json()
    table = part(client.get("/?sweep=small"), "table", "board")
    tuned = [each for each in records if each["method"] == "tuned"]
    assert [(each["dataset"], each["training_seeds"]) for each in tuned] == [
        ("moss", [0, 1]),
        ("my rocks", [0, 1]),
    ]
    assert f"{np.mean([each['seed_accuracies'] for each in tuned]):.2f}" in table
    for each in tuned:
        figure = f"{each['accuracy']:.2f}"
        assert f"{figure} ±{each['ci_data']:.2f}" in table
        assert figure in part(client.get("/sweeps/small"), "section", "winners")
        assert client.get("/", params={"episodes": each["episodes_key"]}).status_code == 200


def test_a_winner_file_gives_the_winners_number(real, cli, tmp_path):
    workdir = ("--workdir", real[0])
    records = json.loads(cli("results", "small", "--format", "json", "--winner", tmp_path, *workdir)[1])
    status, out, error = cli("sweep", tmp_path / "small-winner-moss.yaml", "--json", *workdir)
    assert status == 0, error
    [again] = [each for each in json.loads(out) if (each["method"], each["dataset"]) == ("winner", "moss")]
    [tuned] = [each for each in records if (each["method"], each["dataset"]) == ("tuned", "moss")]
    assert (again["seed_accuracies"], again["protocol"]) == (tuned["seed_accuracies"], tuned["protocol"])


def test_an_import_prints_the_same_table_and_scores_a_trained_row_again(real, cli, tmp_path):
    workdir, database, client = real
    light, full = tmp_path / "light.zip", tmp_path / "full.zip"
    assert cli("export", "small", light, "--workdir", workdir)[0] == 0
    assert cli("export", "small", full, "--checkpoints", "--workdir", workdir)[0] == 0
    assert "source-baseline" in cli("import", light)[2]
    mark = "Imported from light.zip, not scored here: every row.\n"
    table = cli("results", "small")[1]
    assert mark in table and table.replace(mark, "") == cli("results", "small", "--workdir", workdir)[1]

    trained = next(each for each in entries(database) if each.name == "tuned+metric")
    status, _, error = cli(*command_of(client, trained))
    assert status == 2 and 'row "tuned+metric"' in error and "--checkpoints" in error
    assert "New results: 0" in cli("import", full)[1]
    status, out, error = cli(*command_of(client, trained))
    assert status == 0 and "holds" in out, error


def test_every_kind_of_result_has_its_confusion_matrix(real):
    with real[1].read() as session:
        for result in session.scalars(select(ResultRow).where(ResultRow.episodes != 10)):
            counts, queries = result.confusion, result.episodes * 3 * 3
            assert sum(sum(row.values()) for row in counts.values()) == queries
            right = sum(row.get(name, 0) for name, row in counts.items())
            assert 100 * right / queries == pytest.approx(result.accuracy, abs=1e-3)


def test_the_command_of_every_kind_of_result_scores_it_again(real, cli):
    workdir, database, client = real
    small = ("--ways", 3, "--shots", 1, "--queries", 2, "--episodes", 10, "--workdir", workdir)
    winner = ("--from", "small:tuned/moss", "--training-seed", 1)
    for data, options in (
        ("moss", winner),
        ("my rocks", (*winner, "--query-shares", "dirichlet")),
        *(("moss", ("--from", "small:pretrained", "--tau", f"1={tau}")) for tau in (0, 2)),
    ):
        assert cli("evaluate", workdir.parent / data, *options, *small)[0] == 0
    before = entries(database)
    kinds = {(each.name, each.selection, each.pool): each for each in before if each.role == "target"}
    assert {None, "other-data", "held-out-images"} == {selection for _, selection, _ in kinds}
    on_source = next(each for each in before if each.role == "source" and each.selection)
    for entry in (*kinds.values(), on_source, before[-2]):
        status, _, error = cli(*command_of(client, entry), "--workdir", workdir)
        assert status == 0, (entry.name, error)
    assert len(entries(database)) == len(before)
    assert "looked at once" in part(client.get("/?sweep=small"), "section", "notes")

    falsified = update(ResultRow).filter_by(key=before[-1].result_key).values(accuracy=ResultRow.accuracy - 9)
    database.write(lambda session: session.execute(falsified))
    assert cli(*command_of(client, before[-1]), "--workdir", workdir)[0] == 1

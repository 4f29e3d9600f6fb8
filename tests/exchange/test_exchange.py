"""`export` and `import`, between synthetic stores."""

import json
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from sqlalchemy import select

from cdfsl_bench import load_results
from cdfsl_bench.cache import Workdir
from cdfsl_bench.exchange import reading
from cdfsl_bench.records.result import Artifact
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.results import save_artifacts
from cdfsl_bench.store.sweeps import find_sweep, list_trainings, list_trials
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, ResultRow, SweepRow, TrialRow
from tests.report.scoring import scored, training
from tests.stored import store_open_search, store_results, store_sweep

SMALL = {"targets": ["잎"], "shots": [5], "episodes": 20, "source": None}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    database = Database(folder)
    sweep = store_sweep(database, **SMALL)
    picture = Artifact("overlay", "leaves", {"caption": "Before and after."}, b"\x89PNG")
    database.write(lambda session: save_artifacts(session, sweep.id, [picture]))
    return folder


@pytest.fixture
def file(theirs, cli, tmp_path):
    assert cli("export", "demo", tmp_path / "demo.zip", "--workdir", theirs)[0] == 0
    return tmp_path / "demo.zip"


def dump(folder):
    with closing(sqlite3.connect(folder / "results.db")) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("server", [None, "postgres"])
def test_an_import_has_the_same_records_trials_and_pictures(theirs, file, cli, workdir, server, request):
    url = server and request.getfixturevalue(server).new_database()
    database, store = Database(workdir.root, url), ["--db", url] if url else []
    store_sweep(database, "other", **SMALL | {"targets": ["rocks"]})  # So that no id stays what it was.
    assert "as demo@1" in cli("import", file, *store)[1]
    assert "Nothing changed" in cli("import", file, *store)[1]
    expected = [each | {"imported": "demo.zip"} for each in load_results("demo", workdir=theirs)]
    assert load_results("demo", workdir=workdir.root, db=url) == expected
    with database.read() as session:
        assert session.scalar(select(ArtifactRow.png)) == b"\x89PNG"
        winner = select(TrialRow).join(EntryRow, EntryRow.trial_id == TrialRow.id).filter_by(dataset="잎")
        [tuned] = [each for each in expected if each["method"] == "tuned"]
        assert session.scalar(winner).params["discard_ratio"] == tuned["options"]["discard_ratio"]


def test_a_run_that_comes_again_or_comes_home_changes_nothing(theirs, file, cli, workdir, tmp_path):
    cli("import", file)
    cli("export", "demo", tmp_path / "onward.zip")
    for folder in (workdir.root, theirs):
        before = dump(folder)
        for each in (file, tmp_path / "onward.zip"):
            assert "Nothing changed" in cli("import", each, "--workdir", folder)[1]
        assert dump(folder) == before


def test_a_name_clash_keeps_both_and_their_rows_pair(file, cli, workdir):
    store_sweep(Database(workdir.root), **SMALL | {"model": "another/model"})
    mine = load_results("demo@1", workdir=workdir.root)
    assert "as demo@2" in cli("import", file)[1]
    assert load_results("demo@1", workdir=workdir.root) == mine
    both = load_results(all=True, workdir=workdir.root)
    assert {each["imported"] for each in both} == {None, "demo.zip"}
    assert all(each["delta"] is not None for each in both) and len(both) == 2 * len(mine)
    assert "  imported" in cli("results", "--all")[1]


def test_other_scores_under_one_key_are_refused(cli, workdir, tmp_path):
    store_results(Database(tmp_path), "demo", [scored("new", 70, head="lda"), scored("mine", 61)])
    store_results(Database(workdir.root), "old", [scored("mine", 60)])
    cli("export", "demo", tmp_path / "demo.zip", "--workdir", tmp_path)
    before = dump(workdir.root)
    status, _, error = cli("import", tmp_path / "demo.zip")
    assert status == 2 and "different scores" in error and '"mine" on leaves' in error
    assert dump(workdir.root) == before


def rewrite(file, change):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["sweep.json"])
    change(manifest, members)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | {"sweep.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def first(manifest):
    return next(iter(manifest["results"].values()))


SPOILED = [
    ("newer cdfsl-bench", lambda manifest, _: manifest.update(format=4, more=1)),
    ("not that of its method", lambda manifest, _: first(manifest)["method"].update(head="lda")),
    ("wrong number of scores", lambda manifest, _: first(manifest).update(episodes=19)),
    ("do not match", lambda manifest, _: manifest["entries"].pop()),
    ("trial that it lacks", lambda manifest, _: manifest["trials"].clear()),
    ("null character", lambda manifest, _: manifest["entries"][0]["entry"].update(name="a\0b")),
    ("its sweep file", lambda manifest, _: manifest.update(name="a@b")),
    ("pictures/0.png", lambda _, members: members.pop("pictures/0.png")),
    ("no row needs", lambda _, members: members.update({"../outside.safetensors": b""})),
    ("cannot store", lambda manifest, _: manifest["entries"][0]["entry"].update(labels=10**30)),
]


def test_a_bad_file_is_refused_with_the_store_untouched(file, cli, workdir, monkeypatch):
    store_results(Database(workdir.root), "old", [scored("mine", 60)])
    whole, before = file.read_bytes(), dump(workdir.root)

    def refusal():
        status, _, error = cli("import", file)
        assert status == 2 and dump(workdir.root) == before, error
        return error

    for cause, change in SPOILED:
        file.write_bytes(whole)
        rewrite(file, change)
        assert cause in refusal()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in (100, len(whole) // 2)]
    for content in (b"", b"text", whole[: len(whole) // 2], *flipped):
        file.write_bytes(content)
        assert "damaged" in refusal()
    file.write_bytes(whole)
    for limit in ("MAX_CONTENT_MIB", "MAX_MANIFEST_MIB"):
        monkeypatch.setattr(reading, limit, 0)
        assert "is the limit" in refusal()


@pytest.fixture
def trained(cli, tmp_path):
    """The export of a search with trainings, from a store in `tmp_path`."""
    store_open_search(Database(tmp_path), trials=8)
    assert cli("export", "open", tmp_path / "open.zip", "--workdir", tmp_path)[0] == 0
    return tmp_path / "open.zip"


@pytest.mark.parametrize("server", [None, "postgres"])
def test_an_import_has_the_same_trainings_under_the_same_trials(trained, cli, workdir, server, request):
    def stored(database):
        with database.read() as session:
            sweep = find_sweep(session, "open")
            trainings = [
                {name: value for name, value in vars(each).items() if name[0] != "_" and name != "created"}
                for each in list_trainings(session, sweep.id)
            ]
            return trainings, [each.training for each in list_trials(session, sweep.id)]

    url = server and request.getfixturevalue(server).new_database()
    store = ["--db", url] if url else []
    assert "as open@1" in cli("import", trained, *store)[1]
    for place in (store, ["--workdir", trained.parent]):
        assert "Nothing changed" in cli("import", trained, *place)[1]
    trainings, links = stored(Database(workdir.root, url))
    assert (trainings, links) == stored(Database(trained.parent))
    assert len(trainings) == len(set(links)) == 8


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("training that it lacks", lambda trainings: trainings.pop()),
        ("a training twice", lambda trainings: trainings.append(trainings[0])),
        ("an epoch that it lacks", lambda trainings: trainings[0].update(epochs=1)),
        ("state", lambda trainings: trainings[0].update(state="resting")),
        ("seed", lambda trainings: trainings[0].update(seed=2**63)),
        ("finite number", lambda trainings: trainings[0]["figures"][0].update(loss=float("nan"))),
        ("accuracy", lambda trainings: trainings[0]["figures"][0].pop("accuracy")),
    ],
)
def test_a_damaged_training_is_refused_with_the_store_untouched(trained, cli, workdir, cause, change):
    Database(workdir.root)
    before = dump(workdir.root)
    rewrite(trained, lambda manifest, _: change(manifest["trainings"]))
    status, _, error = cli("import", trained)
    assert status == 2 and cause in error and dump(workdir.root) == before


def test_export_replaces_only_an_export_and_needs_the_weights(cli, workdir, tmp_path):
    store_results(Database(workdir.root), "demo", [scored("mine", 60, training=training(0))])
    (tmp_path / "notes.txt").write_text("mine")
    assert cli("export", "demo", tmp_path / "notes.txt")[0] == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [cli("export", "demo", tmp_path / "demo.zip")[0] for _ in range(2)] == [0, 0]
    assert 'row "mine"' in cli("export", "demo", tmp_path / "demo.zip", "--checkpoints")[2]


def test_an_imported_row_loads_a_plug_in_only_once_the_user_names_it(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("their_head.py").write_text(
        "from cdfsl_bench.heads.prototype import prototype\nopen('loaded', 'w').close()\n"
        "def head(support, query):\n    return prototype(support, query)\n"
    )
    evaluate, head = ("evaluate", "digits", "--episodes", 5, "--queries", 2), ("--head", "their_head:head")
    assert cli(*evaluate, *head, "--model", tiny_model, "--image-size", 16, "--workdir", "theirs")[0] == 0
    cli("export", "evaluate", "theirs.zip", "--workdir", "theirs")
    Path("loaded").unlink()
    del sys.modules["their_head"]

    assert cli("import", "theirs.zip")[0] == cli("results", "evaluate")[0] == 0
    again = (*evaluate, "--from", "evaluate:custom", "--recompute")
    status, _, error = cli(*again)
    assert status == 2 and "name it yourself" in error
    assert not Path("loaded").exists() and "their_head" not in sys.modules
    assert "holds" in cli(*again, *head)[1]


def test_an_imported_winner_that_names_a_plug_in_is_not_written(file, cli, tmp_path):
    rewrite(file, lambda manifest, _: manifest["spec"].update(method={"hook": "idea:Shuffle"}))
    cli("import", file)
    assert "names a plug-in" in cli("results", "demo", "--winner", tmp_path / "winners")[2]


def test_a_file_of_the_first_export_format_keeps_opening(cli, workdir):
    assert cli("import", Path(__file__).parents[1] / "formats" / "2" / "sweep.zip")[0] == 0
    found = {each["method"]: each["accuracy"] for each in load_results("demo", workdir=workdir.root)}
    assert (found["trained"], found["tuned"]) == pytest.approx((70.800, 80.800), abs=1e-3)
    [weights] = Workdir(workdir.root).checkpoints.entries()
    np.testing.assert_array_equal(safetensors.numpy.load_file(weights.path)["weight"], [1, 2, 3])
    with Database(workdir.root).read() as session:
        assert {"a": {"a": 3, "b": 1}} in session.scalars(select(ResultRow.confusion)).all()
        assert len(session.scalars(select(TrialRow)).all()) == 4
        # A store that has imported this file knows it again by this key.
        assert session.scalar(select(SweepRow.key)) == "38152643b0ae9cfe8834d07df65d139b"

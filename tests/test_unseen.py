"""What a row has seen travels with it, and no command scores it there."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cdfsl_bench import Classifier, InputError, evaluate, load_results, run_sweep
from cdfsl_bench.data import open_data
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.records.data import Data
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from tests.meaningless import save_again, write_classes, write_patients
from tests.sweep.running import untimed, write_sweep

SMALL = {"shots": 2, "queries": 3, "episodes": 40}
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def searched(tmp_path_factory, tiny_model):
    """A folder with the sets `source` and `target`, and the work folder of a sweep that trained and searched."""
    folder = tmp_path_factory.mktemp("searched")
    write_classes(folder / "source", 0, 10)
    write_classes(folder / "target", 1, 24)
    # No fixed row has this head, so only the search can have made the winner.
    search = {"trials": 3, "episodes": 40, "space": {"head": ["cosine", "simpleshot"]}}
    sections = {"source": {"data": "source", "epochs": 1}, "targets": ["target"], "protocol": SMALL}
    run_sweep(write_sweep(folder, tiny_model, search=search, **sections), workdir=folder / "work", quiet=True)
    return folder


@pytest.fixture
def work(searched, workdir):
    shutil.copytree(searched / "work", workdir.root)
    return workdir.root


def score(data, work, row, **options):
    """The record, and how many images it was scored on."""
    record = evaluate(data, from_sweep=row, workdir=work, quiet=True, **SMALL | options)
    with closing(sqlite3.connect(work / "results.db")) as store:
        [definition] = store.execute(
            "SELECT definition FROM cdfsl_protocols WHERE key = ?", [record["protocol"]]
        ).fetchone()
    return record, json.loads(definition)["images"]


def test_a_trained_row_is_scored_only_on_what_it_was_not_trained_on(searched, work, tmp_path):
    for data in (searched / "source", save_again(searched / "source", tmp_path / "copies")):
        with pytest.raises(InputError, match=r"none of the 50 images .* the training on source saw them"):
            score(data, work, "small:source-baseline")
    more = write_classes(shutil.copytree(searched / "source", tmp_path / "more"), 2, 7, first=10)
    record, images = score(more, work, "small:source-baseline")
    assert (images, record["uses_target_labels"], record["labels"]) == (35, True, 50)
    assert score(searched / "target", work, "small:source-baseline")[0]["uses_target_labels"] is False


def test_a_checkpoint_carries_all_of_its_trainings(cli, tiny_model, tmp_path):
    first, second = write_classes(tmp_path / "first", 0, 6), write_classes(tmp_path / "second", 1, 6)
    once, twice, brief = (
        tmp_path / "once.safetensors",
        tmp_path / "twice.safetensors",
        ["--image-size", 16, "--epochs", 1],
    )
    cli("train", first, "--model", tiny_model, *brief, "--out", once)
    cli("train", second, "--checkpoint", once, *brief, "--out", twice)
    for data in (first, second):
        with pytest.raises(InputError, match=f"the training on {data.name} saw them"):
            evaluate(data, checkpoint=twice, image_size=16, workdir=tmp_path / "elsewhere", **SMALL)


def test_a_sweep_reports_every_row_on_what_none_has_seen(tiny_model, workdir, tmp_path):
    write_patients(tmp_path / "ward" / "before.csv", 0, range(10))
    write_patients(tmp_path / "ward" / "after.csv", 1, range(30))
    sections = {"source": "ward/before.csv", "targets": ["ward/after.csv"], "protocol": SMALL}
    table = Plan(read_sweep(write_sweep(tmp_path, tiny_model, **sections)), workdir).fixed_evaluations()
    assert {int(path.split("p")[1].split("n")[0]) for each in table for path in each.pool.paths} == set(
        range(10, 30)
    )
    assert {each.entry.name for each in table if each.entry.access == "labels"} == {
        "source-baseline",
        "paper",
    }


def test_a_winner_is_scored_where_its_sweep_scored_it_or_on_the_rest(searched, work, workdir):
    [tuned] = load_results("small", methods=["tuned"], workdir=work)
    record, _ = score(searched / "target", work, "small")
    assert {name: record[name] for name in ("accuracy", "selection", "pool")} == {
        name: tuned[name] for name in ("accuracy", "selection", "pool")
    }
    target = open_data(Data(data=str(searched / "target")), workdir)
    both = set(split_for_search(target, 0).report.paths) & set(split_for_search(target, 1).report.paths)
    assert (
        score(searched / "target", work, "small", pool="report", seed=1, shots=1, queries=1)[1]
        == len(both)
        < 60
    )


def test_a_winners_file_keeps_its_dagger_in_another_store(searched, work, cli, tmp_path):
    cli("results", "small", "--winner", tmp_path / "winners")
    file = tmp_path / "winners" / "small-winner-target.yaml"
    [tuned] = load_results("small", methods=["tuned"], workdir=work)
    rows = {each["method"]: each for each in run_sweep(file, workdir=tmp_path / "other", quiet=True)}
    for name in ("accuracy", "ranked_among", "selection", "labels"):
        assert rows["winner"][name] == tuned[name]
    assert "with target labels" in tuned["ranked_among"] and not rows["pretrained"]["uses_target_labels"]


def test_a_winners_file_on_the_whole_target_leaves_out_the_search_pool(work, workdir, cli, tmp_path):
    cli("results", "small", "--winner", tmp_path)
    file = tmp_path / "small-winner-target.yaml"
    table = Plan(read_sweep(file, settings=["protocol.pool=all"]), workdir).fixed_evaluations()
    assert {len(each.pool) for each in table} == {60}
    file.with_suffix(".seen").write_bytes(b"cut short")
    assert "is damaged" in cli("sweep", file)[2]
    file.with_suffix(".seen").unlink()
    assert "does not exist" in cli("sweep", file)[2]


@pytest.mark.long
def test_typing_a_winners_settings_does_not_hide_its_search(tiny_model, workdir, tmp_path):
    target, search = (
        write_classes(tmp_path / "target", 1, 24),
        {"trials": 2, "space": {"head": ["cosine", "simpleshot"]}},
    )
    file = write_sweep(tmp_path, tiny_model, search=search, targets=["target"], protocol=SMALL)
    [tuned] = [
        each for each in run_sweep(file, workdir=workdir.root, quiet=True) if each["method"] == "tuned"
    ]
    backbone = {"model": tiny_model, "image_size": 16, "precision": "fp32"}
    record, images = score(target, workdir.root, None, **backbone, **tuned["options"])
    assert (images, record["selection"]) == (60, "held-out-images")
    assert Classifier.fit(target, workdir=workdir.root, **backbone, **tuned["options"]).report.images == 60
    file = write_sweep(
        tmp_path, tiny_model, targets=["target"], protocol=SMALL, methods={"typed": tuned["options"]}
    )
    rows = {each["method"]: each["selection"] for each in run_sweep(file, workdir=workdir.root, quiet=True)}
    assert (rows["typed"], rows["pretrained"]) == ("not-held-out", None)


@pytest.mark.parametrize("row", ["small:tuned", "small:learned-metric"])
def test_fit_from_a_sweep_is_judged_on_images_that_the_row_never_saw(searched, work, workdir, tmp_path, row):
    copies = save_again(searched / "target", tmp_path / "copies")
    for data in (searched / "target", copies):
        assert Classifier.fit(data, from_sweep=row, workdir=work).report.images == 60
    for path in split_for_search(open_data(Data(data=str(searched / "target")), workdir), 0).search.paths:
        (tmp_path / "half" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(searched / "target" / path, tmp_path / "half" / path)
    with pytest.raises(InputError, match="none of the 60 images"):
        Classifier.fit(tmp_path / "half", from_sweep=row, workdir=work)


def test_the_record_survives_export_and_import(searched, work, cli, tmp_path):
    cli("export", "small", tmp_path / "small.zip", "--checkpoints")
    assert cli("import", tmp_path / "small.zip", "--workdir", tmp_path / "other")[0] == 0
    copies = save_again(searched / "target", tmp_path / "copies")
    record, images = score(copies, tmp_path / "other", "small:tuned+metric")
    assert (images, record["uses_target_labels"]) == (60, True)


def forget_records(work):
    """Back to the tables of database 0002."""
    with closing(sqlite3.connect(work / "results.db")) as store:
        with closing(sqlite3.connect(f"file:{FORMATS / '2' / 'results.db'}?immutable=1", uri=True)) as old:
            for [table] in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                kept = {row[1] for row in old.execute(f"PRAGMA table_info({table})")}
                if not kept:
                    store.execute(f"DROP TABLE {table}")
                for column in {row[1] for row in store.execute(f"PRAGMA table_info({table})")} - kept:
                    store.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        # No release with those tables had this row.
        store.execute("DELETE FROM cdfsl_entries WHERE name = 'unlabelled-metric'")
        store.execute("UPDATE cdfsl_version SET version_num = '0002'")
        store.commit()


def test_rows_stored_without_a_record_get_the_same_marks_and_pools(searched, work, tmp_path):
    before = [each for each in load_results("small", workdir=work) if each["method"] != "unlabelled-metric"]
    forget_records(work)
    assert load_results("small", workdir=work) == untimed(before)
    with pytest.raises(InputError, match="the training on source saw them"):
        score(shutil.copytree(searched / "source", tmp_path / "moved"), work, "small:source-baseline")
    assert score(searched / "target", work, "small")[1] == 60
    assert score(save_again(searched / "target", tmp_path / "copies"), work, "small")[1] == 60


def add_evaluation(store, name, selection, fingerprint=None, pool=None):
    """The stored winner under `evaluate`, as if it had been scored on another set or pool."""
    store.row_factory = sqlite3.Row
    entry = dict(store.execute("SELECT * FROM cdfsl_entries WHERE name = 'tuned'").fetchone())
    result = dict(
        store.execute("SELECT * FROM cdfsl_results WHERE key = ?", [entry["result_key"]]).fetchone()
    )
    protocol = json.loads(store.execute("SELECT definition FROM cdfsl_protocols").fetchone()[0])
    protocol |= {"fingerprint": fingerprint or protocol["fingerprint"], "pool": pool or protocol["pool"]}
    data = json.dumps({"data": "/data/birds"}) if fingerprint else entry["data"]
    rows = {
        "protocols": {"key": "p", "pool": protocol["pool"], "definition": json.dumps(protocol)},
        "results": result | {"key": "r", "protocol_key": "p"},
        "sweeps": dict(store.execute("SELECT * FROM cdfsl_sweeps").fetchone())
        | {"id": 9, "name": "evaluate", "spec": "{}"},
        "entries": entry
        | {
            "id": 99,
            "sweep_id": 9,
            "result_key": "r",
            "name": name,
            "selection": selection,
            "trial_id": None,
            "data": data,
        },
    }
    for table, row in rows.items():
        store.execute(f"INSERT INTO cdfsl_{table} VALUES ({', '.join('?' * len(row))})", list(row.values()))
    store.commit()


@pytest.mark.parametrize(
    ("stored", "selection", "heading"),
    [
        (("tuned", "held-out-images", "birds", "birds"), "other-data", "inductive"),
        (("tuned", "held-out-images"), "held-out-images", "inductive, with target labels"),
        (("custom", None), "held-out-images", "inductive, with target labels"),
        (("custom", None, None, "whole"), "not-held-out", "inductive, scored on its tuning images"),
    ],
)
def test_a_store_of_format_1_has_true_marks(tmp_path, stored, selection, heading):
    shutil.copy(FORMATS / "1" / "results.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "results.db")) as store:
        add_evaluation(store, *stored)
    [record] = load_results("evaluate", workdir=tmp_path)
    assert (record["selection"], record["ranked_among"]) == (selection, heading)
    assert record["tuned_on"] == ("eurosat" if selection == "other-data" else None)
    marked = [each["method"] for each in load_results("demo", workdir=tmp_path) if each["uses_target_labels"]]
    assert marked == ["tuned"]

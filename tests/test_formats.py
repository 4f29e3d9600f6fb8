"""Files that released versions wrote keep opening. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from cdfsl_bench import Classifier, evaluate, load_results, load_trials
from cdfsl_bench.labels.sheet import Sheet
from cdfsl_bench.records.seen import Seen, seen_in_weights
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import list_trainings

FORMATS = sorted((Path(__file__).parent / "formats").iterdir())


def each_with(file):
    """A folder holds the files whose format was new with it."""
    folders = [folder for folder in FORMATS if (folder / file).exists()]
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def expected(folder, kind):
    return ({"options": {}} | json.loads((folder / "expected.json").read_text()))[kind]


@each_with("results.db")
def test_a_database_keeps_its_results(folder, tmp_path):
    shutil.copy(folder / "results.db", tmp_path)
    found = load_results("demo", workdir=tmp_path)
    for record, stored in zip(found, expected(folder, "results"), strict=True):
        assert {name: record[name] for name in stored} == pytest.approx(stored)


@each_with("checkpoint.safetensors")
def test_a_checkpoint_keeps_its_accuracy(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    options = {"image_size": 16, "precision": "fp32", "episodes": 200, "workdir": tmp_path, "quiet": True}
    options |= expected(folder, "options")
    record = evaluate("digits", checkpoint=str(folder / "checkpoint.safetensors"), **options)
    assert record["accuracy"] == pytest.approx(expected(folder, "accuracy"), abs=0.05)


@each_with("classifier.safetensors")
def test_a_classifier_keeps_its_prediction(folder):
    [found] = Classifier.load(folder / "classifier.safetensors").predict([folder / "digit.png"])
    stored = expected(folder, "prediction")
    assert {name: getattr(found, name) for name in stored} == pytest.approx(stored, abs=1e-4)


def test_an_export_keeps_its_results_marks_trials_and_trainings(cli, workdir):
    folder = FORMATS[2]
    assert cli("import", folder / "sweep.zip")[0] == 0
    for record, stored in zip(
        load_results("demo", workdir=workdir.root), expected(folder, "results"), strict=True
    ):
        assert {name: record[name] for name in stored} == pytest.approx(stored)
    assert [each["params_abandonment"] for each in load_trials("demo", workdir=workdir.root)] == [
        0,
        0,
        0.8,
        0.4,
        0,
        0,
    ]
    with Database(workdir.root).read() as session:
        assert [len(row.figures) for row in list_trainings(session, 1)] == [3] * 5


def test_an_export_keeps_its_metric_rows_beside_those_on_the_whole_set(cli, workdir):
    folder = FORMATS[3]
    assert cli("import", folder / "sweep.zip")[0] == 0
    found = load_results("demo", workdir=workdir.root)
    for record, stored in zip(found, expected(folder, "results"), strict=True):
        assert {name: record[name] for name in stored} == pytest.approx(stored)
    assert [each["pool"] for each in found if each["method"] == "mine"] == ["report"]


def test_an_export_keeps_its_rows_with_names_and_their_cost(cli, workdir):
    assert cli("import", FORMATS[4] / "sweep.zip")[0] == 0
    found = load_results("demo", workdir=workdir.root)
    for record, stored in zip(found, expected(FORMATS[4], "results"), strict=True):
        assert {name: record[name] for name in stored} == pytest.approx(stored)


@each_with("labels.csv.journal")
def test_a_label_table_keeps_its_classes_skips_and_guesses(folder):
    sheet = Sheet(folder / "labels.csv")
    found = {"classes": sheet.classes, "skipped": sorted(sheet.skipped), "judged": sheet.judged()}
    assert found == expected(folder, "labels") and not sheet.lost


def test_files_keep_their_record_of_seen_images():
    def uses(seen):
        return [(use.by, use.dataset, len(seen.members[use.members].digests)) for use in seen.uses]

    folder, training = FORMATS[2], ("training", "source", 132)
    winner = folder / "winner.seen"
    assert uses(Seen.unpack(winner.read_bytes(), winner)) == [training, ("search", "photos", 110)]
    assert uses(seen_in_weights(folder / "checkpoint.safetensors")) == [training]
    assert uses(seen_in_weights(folder / "classifier.safetensors")) == [("fit", "few", 21)]


def test_a_classifier_with_a_metric_from_unlabelled_images_keeps_its_prediction():
    folder = FORMATS[2]
    classifier = Classifier.load(folder / "unlabelled.safetensors")
    [found] = classifier.predict([folder / "digit.png"])
    stored = json.loads((folder / "unlabelled.json").read_text())
    assert {name: getattr(found, name) for name in stored} == pytest.approx(stored, abs=1e-4)
    assert classifier.report.unlabelled.images == 30

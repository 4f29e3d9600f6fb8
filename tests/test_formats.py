"""Files that released versions wrote keep opening. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from cdfsl_bench import Classifier, evaluate, load_results

FORMATS = sorted((Path(__file__).parent / "formats").iterdir())
pytestmark = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def expected(folder, kind):
    return ({"options": {}} | json.loads((folder / "expected.json").read_text()))[kind]


def test_a_database_keeps_its_results(folder, tmp_path):
    shutil.copy(folder / "results.db", tmp_path)
    found = load_results("demo", workdir=tmp_path)
    for record, stored in zip(found, expected(folder, "results"), strict=True):
        assert {name: record[name] for name in stored} == pytest.approx(stored)


def test_a_checkpoint_keeps_its_accuracy(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    options = {"image_size": 16, "precision": "fp32", "episodes": 200, "workdir": tmp_path, "quiet": True}
    options |= expected(folder, "options")
    record = evaluate("digits", checkpoint=str(folder / "checkpoint.safetensors"), **options)
    assert record["accuracy"] == pytest.approx(expected(folder, "accuracy"), abs=0.05)


def test_a_classifier_keeps_its_prediction(folder):
    [found] = Classifier.load(folder / "classifier.safetensors").predict([folder / "digit.png"])
    stored = expected(folder, "prediction")
    assert {name: getattr(found, name) for name in stored} == pytest.approx(stored, abs=1e-4)

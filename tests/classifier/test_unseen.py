"""`score` leaves out whatever `fit` has met: the images, their copies and their patients."""

import json
import shutil
from dataclasses import replace

import pytest

from cdfsl_bench import Classifier, InputError
from cdfsl_bench.classifier import fitted
from cdfsl_bench.data import open_data
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.seen import NOTHING
from tests.meaningless import save_again, write_classes, write_patients


@pytest.fixture
def fit_on(tiny_model, workdir, model_file):
    def run(data, **options):
        Classifier.fit(data, model=tiny_model, image_size=16, workdir=workdir.root, **options).save(
            model_file
        )
        return Classifier.load(model_file)

    return run


def test_fitted_patients_in_another_split_are_refused(fit_on, cli, model_file, tmp_path):
    table = write_patients(tmp_path / "ward" / "labels.csv", 0, range(15), "train")
    write_patients(table, 1, range(15), "test")
    fit_on(table, split="train")
    status, out, err = cli("score", model_file, table, "--split", "test")
    assert (status, out) == (2, "") and "same patient" in err


def test_fitted_patients_are_left_out_of_a_table_in_another_folder(fit_on, workdir, tmp_path):
    classifier = fit_on(write_patients(tmp_path / "spring" / "labels.csv", 0, range(15)))
    shutil.rmtree(tmp_path / "spring")
    report = classifier.score(
        write_patients(tmp_path / "autumn" / "labels.csv", 1, range(10, 25)), workdir=workdir.root
    )
    assert (report.fitted_on, report.images, report.groups) == (15, 30, 10)


def test_a_file_without_a_record_finds_its_patients_through_the_other_split(
    fit_on, workdir, model_file, tmp_path, monkeypatch
):
    table = write_patients(tmp_path / "ward" / "labels.csv", 0, range(15), "train")
    write_patients(table, 1, range(10, 25), "test")
    fit_on(table, split="train")
    digests = open_data(Data(data=str(table), split="train"), workdir).digests.tolist()
    dump, loaded = fitted.Header.model_dump, fitted.Fitted.load(model_file)
    monkeypatch.setattr(fitted.Header, "model_dump", lambda self: dump(self) | {"example_digests": digests})
    replace(loaded, seen=NOTHING).save(model_file)
    report = Classifier.load(model_file).score(table, split="test", workdir=workdir.root)
    assert report.fitted_on >= 15 and 0 < report.groups <= 10


def test_copies_of_the_fitted_images_are_left_out(fit_on, workdir, tmp_path):
    originals = write_classes(tmp_path / "originals", 0, 6)
    classifier, copies = fit_on(originals), save_again(originals, tmp_path / "copies")
    shutil.rmtree(originals)
    with pytest.raises(InputError, match="on copies of them"):
        classifier.score(copies, workdir=workdir.root)
    report = classifier.score(write_classes(copies, 1, 4), workdir=workdir.root)
    assert (report.fitted_on, report.images) == (30, 20)


def test_images_that_the_checkpoint_was_trained_on_judge_nothing(cli, tiny_model, model_file, tmp_path):
    source, weights = write_classes(tmp_path / "source", 0, 6), tmp_path / "trained.safetensors"
    assert (
        cli("train", source, "--model", tiny_model, "--image-size", 16, "--epochs", 1, "--out", weights)[0]
        == 0
    )
    fit = ["--checkpoint", weights, "--image-size", 16, "--out", model_file, "--json"]
    status, _, err = cli("fit", source, *fit)
    assert status == 2 and "the training on source saw them" in err

    some = write_classes(write_classes(tmp_path / "some", 0, 3), 1, 4, first=10)
    report = json.loads(cli("fit", some, *fit)[1])
    assert report["images"] == 20 and "learns from all 35 images" in report["notes"][-1]
    # Half of these were not fitted on, but all were trained on.
    assert cli("score", model_file, source)[0] == 2


def test_the_file_names_no_patient_in_its_record(fit_on, model_file, tmp_path):
    table = write_patients(tmp_path / "ward" / "labels.csv", 0, range(15))
    table.write_text(table.read_text().replace(",p3,", ",Smithson,"))
    fit_on(table)
    assert b"mithson" not in model_file.read_bytes()

"""`fit --unlabelled`, several backbones, and the suspects."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench import Classifier, InputError
from cdfsl_bench.classifier import unlabelled as unlabelled_module
from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.records.data import Data
from tests.classifier.conftest import COUNTS
from tests.fewshot.synthetic import save_tinted
from tests.meaningless import CHANCE, save_again, write_classes
from tests.tiny import save_tiny_model


@pytest.fixture
def pool(tmp_path):
    """Uneven, in folders that happen to be classes."""
    return save_tinted(tmp_path / "pool", dict(zip(COUNTS, (25, 10, 5), strict=True)), seed=2)


def test_the_file_labels_each_image_on_its_own_without_the_pool(fit, pool, new, model_file, workdir):
    report = json.loads(fit("--unlabelled", pool, "--use-unlabelled", "--json")[1])
    assert report["unlabelled"].pop("far") < 20
    assert report["unlabelled"] == {"found": 40, "images": 40, "labelled": 0, "kept": True}
    shutil.rmtree(pool)
    shutil.rmtree(workdir.root)
    classifier = Classifier.load(model_file)
    together = classifier.predict(new)
    assert np.mean([each.label in each.image for each in together]) > 0.8
    assert classifier.predict(together[7].image)[0].probabilities == pytest.approx(
        together[7].probabilities, abs=1e-4
    )


def test_cross_validation_decides_and_the_flags_repeat_its_choice(fit, pool, new, model_file):
    report = json.loads(fit("--unlabelled", pool, "--json")[1])
    assert ["--use-unlabelled" in each for each in report["compared"]] == [True, False, False]
    assert report["unlabelled"]["kept"] == ("--use-unlabelled" in report["flags"])
    fit("--unlabelled", pool, "--use-unlabelled")
    forced = Classifier.load(model_file).predict(new)
    assert "the classifier uses them" in fit("--unlabelled", pool, *shlex.split(report["compared"][0]))[1]
    assert Classifier.load(model_file).predict(new) == forced


def test_a_pool_that_tells_nothing_is_left_unused(fit, new, model_file, tmp_path):
    (tmp_path / "blank").mkdir()
    for number in range(25):
        Image.new("RGB", (20 + number, 20)).save(tmp_path / "blank" / f"{number}.png")
    fit()
    plain = Classifier.load(model_file).predict(new)
    assert "did not help" in fit("--unlabelled", tmp_path / "blank")[1]
    assert Classifier.load(model_file).predict(new) == plain


def test_copies_of_the_labelled_images_in_the_pool_change_nothing(tiny_model, workdir, tmp_path):
    known, pool = write_classes(tmp_path / "known", 0, 12), write_classes(tmp_path / "pool", 1, 8)
    options = {"model": tiny_model, "image_size": 16, "precision": "fp32", "workdir": workdir.root}
    clean = Classifier.fit(known, unlabelled=pool, use_unlabelled=True, **options).report
    save_again(known, pool / "again")
    shutil.copytree(known, pool / "same")
    mixed = Classifier.fit(known, unlabelled=pool, use_unlabelled=True, **options).report
    assert (mixed.unlabelled.labelled, mixed.unlabelled.images) == (120, 40)
    assert mixed.confusion == clean.confusion and mixed.interval[0] < CHANCE < mixed.interval[1]


def test_score_leaves_out_the_pools_images_unless_asked(fit, cli, pool, new, model_file):
    fit("--unlabelled", pool, "--use-unlabelled")
    status, _, error = cli("score", model_file, pool)
    assert status == 2 and "40 of them as unlabelled ones" in error and "--include-unlabelled" in error
    for file in list(pool.glob("*/*.png")):
        shutil.copy(file, new / file.parent.name / f"pool{file.name}")
    without, including = (
        json.loads(cli("score", model_file, new, "--json", *each)[1])
        for each in ([], ["--include-unlabelled"])
    )
    assert [(each["images"], each["unlabelled"], each["fitted_on"]) for each in (without, including)] == [
        (30, 40, 0),
        (70, 40, 0),
    ]
    assert "new images may score otherwise" in including["notes"][0]


def test_only_a_sample_of_a_large_pool_is_opened(fit, pool, monkeypatch):
    monkeypatch.setattr(unlabelled_module, "MOST_IMAGES", 24)
    assert "24 of 40 images" in fit("--unlabelled", pool)[1]


def test_folders_of_a_pool_that_are_classes_are_no_groups_whatever_their_names(pool, workdir):
    shutil.move(pool / "plain", pool / "clip7")
    images = survey_unlabelled(Data(data=str(pool)), workdir).images
    assert sorted(np.unique(images.groups, return_counts=True)[1]) == [1] * 40


def test_a_pool_that_cannot_serve_is_refused(fit, labelled, pool, tmp_path):
    (tmp_path / "empty").mkdir()
    (pool / "broken.jpg").write_bytes(b"no image")
    for options, words in [
        (["--unlabelled", labelled], "needs 20"),
        (["--unlabelled", tmp_path / "empty"], "holds no images"),
        (["--unlabelled", pool], "broken.jpg"),
        (["--use-unlabelled"], "Add --unlabelled"),
    ]:
        status, _, error = fit(*options)
        assert status == 2 and words in error
    assert fit("--unlabelled", pool, "--skip-damaged", "--search")[0] == 0


def test_fit_chooses_among_backbones(cli, tiny_model, labelled, model_file, tmp_path):
    import safetensors.torch

    blind = save_tiny_model(tmp_path / "blind", depth=2)
    tensors = safetensors.torch.load((blind / "model.safetensors").read_bytes())
    tensors["embeddings.patch_embeddings.projection.weight"] *= 0
    safetensors.torch.save_file(tensors, blind / "model.safetensors")
    command = (
        "fit",
        labelled,
        "--model",
        blind,
        "--model",
        tiny_model,
        "--image-size",
        16,
        "--out",
        model_file,
    )
    for options in ([], ["--search"]):
        report = json.loads(cli(*command, "--json", *options)[1])
        assert len(report["compared"]) == 4 and report["flags"].startswith(f"--model {tiny_model} ")
        assert Classifier.load(model_file).method.backbone.depth == 3
    with pytest.raises(InputError, match="one --model"):
        Classifier.fit(labelled, model=[blind, tiny_model], checkpoint="x", workdir=tmp_path)


def test_a_swapped_label_is_the_first_suspect_and_the_sheet_is_no_image_of_the_set(cli, tiny_model, labelled):
    shutil.move(labelled / "[red]é" / "0.png", labelled / "plain" / "wrong.png")
    command = (
        "fit",
        labelled,
        "--model",
        tiny_model,
        "--image-size",
        16,
        "--out",
        labelled / "plain" / "c.safetensors",
    )
    first, second = (json.loads(cli(*command, "--json")[1]) for _ in range(2))
    assert first == second and first["images"] == 22
    assert [first["suspects"][0][key] for key in ("image", "label", "predicted")] == [
        "plain/wrong.png",
        "plain",
        "[red]é",
    ]
    sureness = [each["probability"] for each in first["suspects"]]
    assert sureness == sorted(sureness, reverse=True)
    assert Image.open(labelled / "plain" / "c.suspects.png").height > 200

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from cdfsl_bench import Classifier
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.records.seen import NOTHING
from tests.classifier.conftest import COUNTS
from tests.fewshot.synthetic import save_tinted

FORMATS = Path(__file__).parents[1] / "formats"


def test_the_score_is_that_of_the_predictions(classifier, cli, model_file, tmp_path):
    classifier.save(model_file)
    faint = save_tinted(tmp_path / "faint", dict(zip(COUNTS, (5, 9, 14), strict=True)), tint=8, seed=3)
    report, found = json.loads(cli("score", model_file, faint, "--json")[1]), classifier.predict(faint)
    truth, labels = [Path(each.image).parent.name for each in found], [each.label for each in found]
    confusion = confusion_matrix(truth, labels, labels=report["classes"])
    assert report["confusion"] == confusion.tolist() and 0 < confusion.trace() < 28
    assert report["balanced_accuracy"] == pytest.approx(100 * balanced_accuracy_score(truth, labels))
    interval = stats.binomtest(confusion.trace(), 28).proportion_ci(method="wilson")
    assert report["interval"] == pytest.approx([100 * end for end in interval], abs=0.01)
    assert report["unfamiliar"] == sum(each.unfamiliar for each in found)


def test_fitted_images_their_copies_and_other_classes_are_left_out_and_named(
    fit, cli, labelled, new, model_file
):
    fit()
    shutil.copy(labelled / "plain" / "0.png", new / "plain" / "renamed.png")
    with Image.open(labelled / "plain" / "1.png") as picture:
        picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(new / "plain" / "1.png")
    (new / "=1+1").rename(new / "weeds")
    status, text, _ = cli("score", model_file, new)
    assert status == 0 and "19 in 2 classes" in text and 'no image tests "=1+1"' in text
    assert "left out 2 image(s): the classifier was fitted on them, on copies of them" in text
    assert '10 image(s) of classes that it does not have: "weeds"' in text


def test_a_set_with_nothing_to_score_is_refused(fit, cli, labelled, model_file, tmp_path):
    fit()
    others = save_tinted(tmp_path / "others", {"a": 2, "b": 2})
    for folder, message in [(labelled, "fitted on every image"), (others, "Name the classes as")]:
        status, output, error = cli("score", model_file, folder)
        assert (status, output) == (2, "") and message in error


def test_a_file_without_digests_knows_its_own_images_by_their_features(
    fit, labelled, new, model_file, workdir
):
    fit("--head", "prototype", "--features", "last")
    fitted = Fitted.load(model_file)
    shutil.copy(labelled / "plain" / "0.png", new / "plain" / "renamed.png")
    replace(fitted, seen=NOTHING, familiarity=None).save(model_file)
    classifier = Classifier.load(model_file)
    report = classifier.score(new, workdir=workdir.root)
    assert (report.images, report.fitted_on) == (30, 1)


def test_a_format_1_file_tells_a_digit_from_a_red_square():
    classifier = Classifier.load(FORMATS / "1" / "classifier.safetensors")
    found = classifier.predict([FORMATS / "1" / "digit.png", Image.new("RGB", (8, 8), "red")])
    assert [each.unfamiliar for each in found] == [False, True]

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestCentroid

from cdfsl_bench import Classifier
from cdfsl_bench.classifier import fitted, fitting
from cdfsl_bench.classifier.passes import Passes
from cdfsl_bench.data import open_data
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Adjustment, Finetune, Readout
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Entry
from cdfsl_bench.records.seen import Trace, Use
from cdfsl_bench.store.database import Database
from cdfsl_bench.weights.library import read_weights
from tests.classifier.conftest import COUNTS
from tests.fewshot.synthetic import save_tinted
from tests.stored import store_results
from tests.tiny import DINOV2


def direct_features(model, size, paths, adjustment):
    """Whole images through the plain fp32 forward pass, with none of the classifier's code."""
    vit = read_weights(model).build(size)
    pixels = np.stack(
        [Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR) for path in paths]
    )
    with torch.no_grad():
        return torch.cat([vit(batch, adjustment) for batch in torch.tensor(pixels).split(16)]).numpy()


def test_predictions_are_those_of_the_method_computed_directly(
    fit, cli, tiny_model, labelled, new, model_file
):
    assert fit("--tau", "1=0.2", "--precision", "fp32", "--features", "last", "--head", "prototype")[0] == 0
    records = json.loads(cli("predict", model_file, new, "--format", "json")[1])
    known, unknown = (sorted(folder.rglob("*.png")) for folder in (labelled, new))
    examples, features = (
        direct_features(tiny_model, 16, each, Adjustment(tau={1: 0.2})) for each in (known, unknown)
    )
    expected = NearestCentroid().fit(examples, [path.parent.name for path in known]).predict(features)
    nearest = [known[index] for index in cdist(features, examples).argmin(axis=1)]
    assert [(each["image"], each["label"], each["nearest"], each["nearest_label"]) for each in records] == [
        (str(path), label, twin.relative_to(labelled).as_posix(), twin.parent.name)
        for path, label, twin in zip(unknown, expected, nearest, strict=True)
    ]
    assert all(sum(each["probabilities"].values()) == pytest.approx(1) for each in records)


@pytest.mark.long
def test_five_eurosat_images_a_class_label_500_others_as_the_method_does(cli, samples, tmp_path, model_file):
    with zipfile.ZipFile(samples / "eurosat.zip") as archive:
        classes = defaultdict(list)
        for name in sorted(name for name in archive.namelist() if name.endswith(".jpg")):
            classes[Path(name).parent.name].append(name)
        known, unknown = (
            [
                Path(archive.extract(name, tmp_path / folder))
                for names in classes.values()
                for name in names[part]
            ]
            for folder, part in [("known", slice(5)), ("unknown", slice(5, 55))]
        )
    options = ["--model", DINOV2, "--image-size", 112, "--tau", "11=0", "--precision", "fp32"]
    options += ["--features", "last", "--head", "prototype", "--no-scale-channels"]
    assert cli("fit", tmp_path / "known", *options, "--out", model_file)[0] == 0
    records = json.loads(cli("predict", model_file, *unknown, "--format", "json")[1])
    examples, features = (
        direct_features(DINOV2, 112, each, Adjustment(tau={11: 0})) for each in (known, unknown)
    )
    expected = NearestCentroid().fit(examples, [path.parent.name for path in known]).predict(features)
    labels, truth = np.array([each["label"] for each in records]), [path.parent.name for path in unknown]
    accuracy, direct = np.mean(labels == truth), np.mean(expected == truth)
    confidence = np.mean([each["probability"] for each in records])
    print(f"{accuracy=:.3f} {direct=:.3f} {confidence=:.3f} same={np.mean(labels == expected):.3f}")
    assert len(labels) == 500 and np.mean(labels == expected) > 0.995
    assert accuracy == pytest.approx(direct, abs=0.003) and confidence == pytest.approx(accuracy, abs=0.1)


def test_fit_prints_accuracy_with_an_interval_and_the_confusion_matrix(fit):
    report, text = json.loads(fit("--json")[1]), fit()[1]
    rows = dict(zip(report["classes"], report["confusion"], strict=True))
    assert {name: sum(row) for name, row in rows.items()} == COUNTS
    assert report["accuracy"] == pytest.approx(100 * np.trace(report["confusion"]) / 22)
    assert "{:.1f}% (95% interval {:.1f} to {:.1f})".format(report["accuracy"], *report["interval"]) in text
    for line, (name, row) in zip(text.splitlines()[-3:], rows.items(), strict=True):
        assert line.split()[1] == name and line.split()[3:] == list(map(str, row))


@pytest.mark.parametrize("head", ["prototype", "cosine", "simpleshot", "logistic", "lda", "reap"])
def test_the_file_alone_predicts_each_image_on_its_own(head, tiny_model, labelled, new, tmp_path, model_file):
    model, work = shutil.copytree(tiny_model, tmp_path / "model"), tmp_path / "elsewhere"
    options = {"head": head, "tau": {0: 0.5}, "mask_cls_from": 1, "precision": "fp32"}
    options["scale_channels"] = head in ("simpleshot", "lda")
    classifier = Classifier.fit(labelled, model=str(model), image_size=16, workdir=work, **options)
    together = classifier.predict(new)[::-7]
    classifier.save(model_file)
    for folder in (model, work, labelled):
        shutil.rmtree(folder)
    loaded = Classifier.load(model_file)
    assert (loaded.method, loaded.report) == (classifier.method, classifier.report)
    assert [each.image for each in loaded.predict(each.image for each in together)] == [
        each.image for each in together
    ]
    for before in together:
        (alone,) = loaded.predict(before.image)
        assert alone.probabilities == pytest.approx(before.probabilities, abs=1e-4)


def test_the_edges_count_unless_cropped(tiny_model, labelled, workdir, tmp_path):
    pixels = np.full((160, 160, 3), 128, np.uint8)
    Image.fromarray(pixels).save(tmp_path / "plain.png")
    pixels[:4] = 255
    Image.fromarray(pixels).save(tmp_path / "marked.png")
    for crop in (False, True):
        classifier = Classifier.fit(
            labelled, model=tiny_model, image_size=16, workdir=workdir.root, crop=crop
        )
        (plain,), (marked,) = (classifier.predict(tmp_path / name) for name in ("plain.png", "marked.png"))
        assert (plain.probabilities == marked.probabilities) == crop


def test_a_dark_16_bit_image_is_scaled_as_the_labelled_ones_were(tiny_model, workdir, tmp_path):
    random = np.random.default_rng(0)
    for name, level in [("dark", 220), ("bright", 3600)]:
        (tmp_path / "scans" / name).mkdir(parents=True)
        for index in range(3):
            values = random.integers(level, level * 1.1, (16, 16), dtype=np.uint16)
            Image.fromarray(values).save(tmp_path / "scans" / name / f"{index}.png")
    classifier = Classifier.fit(tmp_path / "scans", model=tiny_model, image_size=16, workdir=workdir.root)
    assert {each.label for each in classifier.predict(tmp_path / "scans" / "dark")} == {"dark"}


def test_formats_agree_and_names_stay_text(fit, cli, labelled, new, model_file):
    if sys.platform == "linux":
        for folder in (labelled, new):
            (folder / "plain" / "0.png").rename(folder / "plain" / os.fsdecode(b'caf\xe9,"1".png'))
    fit()
    texts = {
        form: cli("predict", model_file, new, "--doubtful-first", "--format", form)[1]
        for form in ("json", "csv", "table")
    }
    records, rows = json.loads(texts["json"]), list(csv.DictReader(io.StringIO(texts["csv"])))
    shares, labels = ([each[name] for each in records] for name in ("probability", "label"))
    assert shares == sorted(shares) and set(labels) == set(COUNTS)
    assert [float(row["probability"]) for row in rows] == pytest.approx(shares, abs=1e-3)
    assert [row["label"] for row in rows] == [label.replace("=", "'=") for label in labels]
    assert [line.split()[1] for line in texts["table"].splitlines()[1:]] == labels


def test_a_search_without_a_real_gain_keeps_the_plain_method(fit):
    named = ["--tau", "0=0.5", "--features", "last"]
    plain, searched = (json.loads(fit("--json", *named, *more)[1]) for more in ([], ["--search"]))
    search = searched["search"]
    assert (search["candidates"], search["kept"]) == (30, False)
    assert searched | {"search": None} == plain


def test_a_search_with_a_real_gain_saves_its_choice(fit, cli, new, model_file, monkeypatch):
    """Every preset but one is given noise for features."""
    features = Passes.features

    def spoilt(self, method):
        found = features(self, method)
        noise = torch.randn(found.shape, generator=torch.Generator().manual_seed(0))
        return found if method.adjustment.tau == {2: 0} else noise

    monkeypatch.setattr(Passes, "features", spoilt)
    text = fit("--search")[1]
    assert "its choice is used" in text and "--tau 2=0\n" in text
    classifier = Classifier.load(model_file)
    assert classifier.method.adjustment.tau == {2: 0}
    assert np.mean([each.label == Path(each.image).parent.name for each in classifier.predict(new)]) > 0.8


def test_methods_that_need_episodes_or_code_are_refused(fit, tiny_method, model_file, tmp_path, monkeypatch):
    (tmp_path / "own_head.py").write_text("def head(support, query): ...")
    monkeypatch.chdir(tmp_path)
    for head, message in [("tim", "each image on its own"), ("own_head:head", "holds no code")]:
        status, _, error = fit("--head", head)
        assert status == 2 and message in error and not model_file.exists()
    with pytest.raises(InputError, match="fine-tunes"):
        fitting.check_method(tiny_method.replace(finetune=Finetune()))


def test_a_class_too_small_to_validate_stops_only_a_search(fit, labelled):
    save_tinted(labelled, {"rare": 2}, seed=2)
    assert fit()[0] == 0
    assert "needs 3. Add images, or leave out --search" in fit("--search")[2]
    shutil.copy(labelled / "rare" / "0.png", labelled / "rare" / "1.png")
    assert 'class "rare" in labelled has 2 image(s), but copies' in fit("--search")[2]
    assert re.search('does not cover "rare".* Copies and images of one patient', fit()[1])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-1], "damaged, cut short"),
        (lambda content: b"", "damaged, cut short"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
        (lambda content: content.replace(b"plain", b"plane"), "checksum"),
        (lambda content: content.replace(b'"F32"', b'"I32"'), "checksum"),
        (lambda content: content.replace(b'classifier":"4"', b'classifier":"5"'), "newer cdfsl-bench"),
        (lambda content: safetensors.torch.save({"a": torch.ones(1)}), "not a classifier"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(spoil, message, fit, cli, new, model_file):
    fit()
    model_file.write_bytes(spoil(model_file.read_bytes()))
    status, output, error = cli("predict", model_file, new)
    assert (status, output) == (2, "") and message in error


def test_only_a_classifier_is_overwritten(fit, model_file):
    assert fit()[0] == fit("--head", "cosine")[0] == 0
    assert fitted.Fitted.load(model_file).header.method.head == "cosine"
    model_file.write_text("image,label")
    assert "is not a classifier" in fit()[2] and model_file.read_text() == "image,label"


def test_unreadable_images_are_named_and_skipped_only_if_asked(fit, cli, new, model_file):
    fit()
    (new / "broken.jpg").write_text("text")
    status, output, error = cli("predict", model_file, new)
    assert (status, output) == (2, "") and "broken.jpg" in error and "--skip-damaged" in error
    status, output, error = cli("predict", model_file, new, "--skip-damaged", "--format", "json")
    assert (status, len(json.loads(output))) == (0, 30) and "broken.jpg" in error


def test_neither_command_imports_ray(tiny_model, labelled, model_file, workdir):
    commands = [
        [
            "fit",
            labelled,
            "--model",
            tiny_model,
            "--image-size",
            16,
            "--out",
            model_file,
            "--workdir",
            workdir.root,
        ],
        ["predict", model_file, labelled],
    ]
    calls = "; ".join(
        f"build_app({each[:1]})({list(map(str, each))}, standalone_mode=False)" for each in commands
    )
    script = f"import sys; from cdfsl_bench.cli.app import build_app; {calls}; print('ray' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "nearest_label" in output and output.endswith("False\n")


def test_fit_from_a_sweep_takes_its_method_and_says_what_it_was_tuned_on(
    cli, tiny_method, labelled, new, workdir, model_file
):
    data = Data(data=str(labelled))
    pool = split_for_search(open_data(data, workdir), 0).report
    method = tiny_method.replace(
        adjustment=Adjustment(tau={2: 0}), readout=Readout(weight=0.5), head="cosine"
    )
    protocol = make_protocol(pool, Sampling(ways=2, shots=1, queries=1, episodes=2), 16)
    result = Evaluator(workdir, torch.device("cpu")).evaluate(method, pool, protocol)
    trace = Trace(data=data, pool=pool.key)
    seen = [Use(by="search", dataset="labelled", rule="held-out-images", trace=trace)]
    store_results(
        Database(workdir.root),
        "mine",
        [(Entry(name="tuned", dataset="labelled", data=data, seen=seen), result)],
    )
    assert (
        "accuracy leaves out 11: the search on labelled saw"
        in cli("fit", labelled, "--from", "mine", "--out", model_file)[1]
    )
    assert "leaves out" not in cli("fit", new, "--from", "mine", "--out", model_file)[1]
    classifier = Classifier.load(model_file)
    assert classifier.method == method
    assert all(each.image.endswith(each.nearest) for each in classifier.predict(new))

"""What `fit` chooses by itself, and how it says so."""

import json
import shlex

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench import Classifier
from cdfsl_bench.classifier.fitting import decide
from cdfsl_bench.classifier.recipes import Recipe, Wanted
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.records.describing import option_value
from cdfsl_bench.records.method import Adjustment
from tests.fewshot.synthetic import make_features, make_pool, save_tinted


@pytest.mark.parametrize(
    ("signals", "expected"),
    [
        ({"multi-block": 1, "last": 0.1}, ("multi-block", "lda")),
        ({"multi-block": 0.1, "last": 1}, ("last", "cosine")),
        ({"multi-block": 0, "last": 0}, ("multi-block", "lda")),
    ],
)
def test_the_strong_recipe_is_left_only_where_the_images_speak_against_it(signals, expected, tiny_method):
    pool = make_pool([20] * 4)

    def features_of(method):
        return make_features(pool.labels, signal=signals[option_value(method, "features")])

    method = decide([Wanted(tiny_method)], pool, features_of, search=False).recipe.method
    assert (option_value(method, "features"), method.head) == expected


def test_the_choice_takes_one_pass(fit, monkeypatch):
    passes, pooled = [], Extractor.pooled
    monkeypatch.setattr(
        Extractor,
        "pooled",
        lambda self, pixels, *rest: passes.append(len(pixels)) or pooled(self, pixels, *rest),
    )
    assert len(json.loads(fit("--json")[1])["compared"]) == 2
    assert passes == [22]


@pytest.mark.parametrize("options", [["--tau", "0=1"], ["--readout-weight", 0], ["--mask-mode", "zero"]])
def test_a_flag_without_effect_gives_the_same_classifier(options, fit, new, model_file):
    plain = json.loads(fit("--json")[1]), Classifier.load(model_file).predict(new)
    assert (json.loads(fit("--json", *options)[1]), Classifier.load(model_file).predict(new)) == plain


FAR, NEAR = "--features multi-block --head lda", "--features last --head cosine"


@pytest.mark.parametrize(
    ("options", "compared"),
    [
        ("--tau 2=0", [FAR, NEAR]),
        ("--head logistic", [FAR.replace("lda", "logistic"), NEAR.replace("cosine", "logistic")]),
        ("--features multi-block", [FAR, NEAR.replace("last", "multi-block")]),
        ("--scale-channels", [f"{FAR} --scale-channels", f"{NEAR} --scale-channels"]),
        (
            "--features multi-block+mean --head lda",
            ["--features multi-block+mean --head lda --scale-channels"],
        ),
        ("--features multi-block --head lda", [FAR]),
        (NEAR, [NEAR]),
    ],
)
def test_a_flag_fixes_only_what_it_names(options, compared, fit):
    report = json.loads(fit("--json", *options.split())[1])
    assert (report["compared"] or [report["flags"]]) == compared and report["flags"] in compared


def test_pasted_flags_fit_the_same_classifier(fit, new, model_file):
    flags = json.loads(fit("--json")[1])["flags"]
    chosen = Classifier.load(model_file).predict(new)
    fit(*shlex.split(flags))
    assert Classifier.load(model_file).predict(new) == chosen


@pytest.mark.parametrize("tau", [{0: 1.2, 1: 1.2, 2: 0}, {1: (0, 0.5, 1, 2)}])
def test_flags_spell_any_temperatures_and_blocks(tau, fit, tiny_method, model_file):
    method = tiny_method.replace(adjustment=Adjustment(tau=tau), features={"cls": [2], "mean": [0, 1]})
    flags = Recipe(method).flags(tiny_method.replace(adjustment=Adjustment(tau={0: 0.5})))
    fit("--precision", "fp32", "--tau", "0=0.5", *shlex.split(flags))
    assert Classifier.load(model_file).method == method


def test_a_cnn_is_chosen_for_too(tiny_cnn, labelled, new, workdir, model_file):
    Classifier.fit(labelled, checkpoint=tiny_cnn, image_size=32, workdir=workdir.root).save(model_file)
    assert Classifier.load(model_file).score(new, workdir=workdir.root).accuracy > 80


def test_a_figure_that_falls_with_more_labels_is_explained(fit, labelled):
    assert "replaces" not in fit()[1]
    for index in range(4):
        noise = np.random.default_rng(index).integers(256, size=(20, 20, 3), dtype=np.uint8)
        Image.fromarray(noise).save(labelled / ("plain", "=1+1")[index % 2] / f"hard{index}.png")
    assert "from 22 images. Adding hard images lowers this figure" in fit()[1]


def test_many_classes_print_only_the_weakest(cli, tiny_model, tmp_path, model_file):
    folder = save_tinted(tmp_path / "many", {f"class{number}": 2 for number in range(60)})
    lines = cli("fit", folder, "--model", tiny_model, "--image-size", 16, "--out", model_file)[1].splitlines()
    assert len(lines) < 24 and sum("most often taken for" in line for line in lines) == 10


def test_a_set_too_small_for_a_sweep_is_refused_in_its_own_name(cli, tiny_model, tmp_path):
    save_tinted(tmp_path / "labelled", {f"Tomato___spot{number}": 8 for number in range(5)})
    sweep = {"name": "mine", "backbone": {"model": tiny_model, "image_size": 16}, "targets": ["./labelled"]}
    (tmp_path / "mine.yaml").write_text(
        json.dumps(sweep | {"search": {"space": {"tau": {"blocks": "all", "low": 0, "high": 2}}}})
    )
    status, _, error = cli("sweep", tmp_path / "mine.yaml", "--dry-run")
    assert status == 2 and "in labelled has 8 images" in error and "each class needs 40" in error
    assert "cropdiseases" not in error and "leave-one" not in error

"""The manual's own example runs each exported file, in a process that can import neither torch nor this package."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench import Classifier
from tests.classifier.conftest import COUNTS
from tests.fewshot.synthetic import save_tinted
from tests.manual import example

EXAMPLE = example("label.py")
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, timm=None, cdfsl_bench=None, onnx=None)\n"


def run_example(onnx_file, files):
    command = [sys.executable, "-c", WITHOUT_TORCH + EXAMPLE, onnx_file, *files]
    return [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]


@pytest.mark.parametrize("kind", ["vit", "cnn"])
def test_onnx_runtime_gives_what_predict_gives(kind, fit, cli, tiny_cnn, new, model_file, tmp_path):
    file = tmp_path / "out" / "classifier.onnx"
    if kind == "vit":
        pool = save_tinted(tmp_path / "pool", dict.fromkeys(COUNTS, 10), seed=2)
        options = (
            "--unlabelled",
            pool,
            "--use-unlabelled",
            "--tau",
            "0=0",
            "--tau",
            "1=0.5",
            "--mask-cls-from",
            1,
        )
        assert fit(*options, "--precision", "fp32", "--onnx", file)[0] == 0
    else:
        assert fit("--checkpoint", tiny_cnn, "--image-size", 32, "--crop", "--precision", "fp32")[0] == 0
        assert cli("onnx", model_file, file)[0] == 0
    exif = Image.Exif()
    exif[274] = 6
    stripes = np.random.default_rng(0).integers(0, 256, (6, 1, 4), dtype=np.uint8).repeat(9, axis=1)
    Image.fromarray(stripes).resize((300, 200)).convert("RGB").save(new / "turned.jpg", exif=exif)
    Image.fromarray(stripes).save(new / "clear.png")
    expected = Classifier.load(model_file).predict(new)
    found = run_example(file, [each.image for each in expected])
    assert [(each[1], each[3]) for each in found] == [(each.label, str(each.unfamiliar)) for each in expected]
    assert [float(each[2]) for each in found] == pytest.approx(
        [each.probability for each in expected], abs=2e-3
    )
    assert {each.unfamiliar for each in expected} == {True, False}
    assert b"site-packages" not in file.read_bytes() and str(tmp_path).encode() not in file.read_bytes()
    assert fit("--onnx", model_file)[0] == 2


def test_another_file_is_never_replaced(fit, cli, model_file, tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(b"precious")
    status, _, error = fit("--onnx", tmp_path / "theirs.onnx")
    assert status == 2 and "exists and is not" in error and not model_file.exists()
    assert (tmp_path / "theirs.onnx").read_bytes() == b"precious"

import shutil

import numpy as np
import pytest
import torch

from cdfsl_bench import InputError, extract_features
from cdfsl_bench.data import preprocess, read_image
from cdfsl_bench.weights.library import build_encoder
from tests.fewshot.synthetic import save_tinted


@pytest.fixture
def photos(tmp_path):
    folder = save_tinted(tmp_path / "photos", {"é": 3, "b": 4})
    shutil.copy(folder / "b" / "0.png", folder / "b" / "copy.png")
    return folder


@pytest.mark.parametrize("labels", ["--labels", "--no-labels"])
def test_each_row_is_its_own_images(cli, photos, tiny_model, tiny_method, workdir, tmp_path, labels):
    command = "features", photos, "--model", tiny_model, "--image-size", 16, "--precision", "fp32", labels
    for _ in range(2):
        assert cli(*command, "--out", tmp_path / "out.npz")[0] == 0
    saved = np.load(tmp_path / "out.npz", allow_pickle=False)
    paths = saved["paths"].tolist()
    pixels = np.stack(
        [preprocess(read_image(photos / path), tiny_method.backbone.preprocessing) for path in paths]
    )
    expected = build_encoder(tiny_method, workdir)(torch.tensor(pixels)).detach()
    np.testing.assert_allclose(saved["features"], expected, atol=1e-4)
    assert saved["labels"].tolist() == [path[0] if labels == "--labels" else "" for path in paths]
    groups = dict(zip(paths, saved["groups"], strict=True))
    assert groups["b/0.png"] == groups["b/copy.png"] and len(set(groups.values())) == 7


def test_another_file_is_never_replaced(cli, photos, tmp_path):
    np.savez(tmp_path / "theirs.npz", precious=1)
    status, _, error = cli("features", photos, "--out", tmp_path / "theirs.npz")
    assert status == 2 and "did not write it" in error and np.load(tmp_path / "theirs.npz")["precious"] == 1


def test_any_method_but_a_fine_tuned_one(photos, tiny_model, workdir):
    options = {"model": tiny_model, "image_size": 16, "workdir": workdir.root, "quiet": True}
    assert extract_features(photos, features="multi-block+mean", tau={1: 0}, **options)["features"].shape == (
        8,
        192,
    )
    with pytest.raises(InputError, match="fine-tuned"):
        extract_features(photos, finetune={"scope": "lora"}, **options)

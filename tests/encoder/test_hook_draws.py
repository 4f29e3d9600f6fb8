"""A hook that marks a whole batch alike tells nothing about classes, although a pool is sorted by class."""

import numpy as np
import pytest
from PIL import Image

from cdfsl_bench import evaluate

HOOKS = """
import torch

def shared_noise(tokens, block):
    return tokens + 5 * torch.randn(tokens.shape[-1])

def shared_dropout(tokens, block):
    return tokens * (torch.rand(tokens.shape[-1]) > 0.5)
"""


@pytest.mark.parametrize("hook", ["shared_noise", "shared_dropout"])
def test_labels_that_mean_nothing_give_chance(hook, tmp_path, tiny_model, workdir, monkeypatch):
    generator = np.random.default_rng(0)
    for label in range(12):
        (tmp_path / "noise" / f"class{label:02}").mkdir(parents=True)
        for index in range(32):
            pixels = generator.integers(256, size=(16, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(tmp_path / "noise" / f"class{label:02}" / f"{index}.png")
    (tmp_path / "marks.py").write_text(HOOKS)
    monkeypatch.chdir(tmp_path)
    options = {"model": tiny_model, "image_size": 16, "episodes": 300, "queries": 3, "quiet": True}
    record = evaluate("noise", workdir=workdir.root, hook=f"marks:{hook}", **options)
    assert record["accuracy"] == pytest.approx(20, abs=6)

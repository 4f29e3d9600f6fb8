"""What a hook may ask for, and its change to the attention logits."""

import sys

import pytest
import torch

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.weights.library import build_encoder
from tests.encoder.reference import random_pixels
from tests.manual import example

CPU, PIXELS = torch.device("cpu"), random_pixels(5)
HOOKS = """\
import torch
from torch import nn


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.heard = []

    def forward(self, tokens, block, pixels, grid, progress):
        if block == 0:
            self.heard.append((pixels, grid, progress))
        return tokens


class Scale(nn.Module):
    def __init__(self, by=0.3):
        super().__init__()
        self.by = nn.Parameter(torch.tensor(by))

    def attention_logits(self, logits, block):
        return logits * self.by


class Cut(nn.Module):
    def attention_logits(self, logits, block):
        return logits[:, :, :1]


def own(tokens, block, progress=7, grid=None):
    assert (progress, grid) == (7, None)
    return tokens


def recorded(tokens, block, progress, file):
    if block == 0:
        with open(file, "a") as lines:
            print(progress, file=lines)
    return tokens
"""


@pytest.fixture
def build(tiny_model, workdir, tmp_path, monkeypatch):
    (tmp_path / "idea.py").write_text(example("idea.py"))
    (tmp_path / "asking.py").write_text(HOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("asking", "idea"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    return lambda **options: Builder(workdir, tmp_path).build(
        {"model": tiny_model, "image_size": 16} | options
    )


def features_of(method, workdir):
    return Extractor(build_encoder(method, workdir), CPU, torch.float32).features(PIXELS, method)


def test_it_gets_the_batchs_pixels_and_the_grid(build, workdir):
    encoder = build_encoder(build(hook="asking:Listener"), workdir).eval()
    encoder(torch.tensor(PIXELS))
    pixels, grid, progress = encoder.hook.module.heard[-1]
    assert pixels.equal(torch.tensor(PIXELS).float()) and (grid, progress) == ((4, 4), 1)


def test_progress_counts_the_steps_of_each_episode(build, workdir):
    tuner = Tuner(build(hook="asking:Listener", finetune={"scope": "lora", "steps": 4}), workdir, CPU)
    pixels, heard = torch.tensor(PIXELS), tuner.encoder.hook.module.heard
    for _ in range(2):
        heard.clear()
        tuner.tuned(pixels[:4].unflatten(0, (1, 2, 2)), [0], flips=False)(pixels[None, 4:])
        assert [each[2] for each in heard] == [1, 0, 0.25, 0.5, 0.75, 1]


def test_progress_counts_the_steps_of_source_training(cli, build, tiny_model, tmp_path):
    hook = "{use: 'asking:recorded', file: progress.txt}"
    training = (
        "train",
        "glyphs",
        "--images-per-class",
        2,
        "--epochs",
        4,
        "--out",
        tmp_path / "out.safetensors",
    )
    assert cli(*training, "--hook", hook, "--model", tiny_model, "--image-size", 16)[0] == 0
    heard = dict.fromkeys(map(float, (tmp_path / "progress.txt").read_text().split()))
    assert [each for each in heard if each < 1] == [0, 0.25, 0.5, 0.75]


def test_a_keyword_with_a_default_stays_the_users_own(build, workdir):
    torch.testing.assert_close(features_of(build(hook="asking:own"), workdir), features_of(build(), workdir))


@pytest.mark.parametrize("mask", [{}, {"mask_cls_from": 1}, {"readout_weight": 0.5}])
def test_scaled_logits_are_a_temperature(build, workdir, mask):
    hooked = build(hook="asking:Scale", tau={"1": 2.0, "2": 0.0}, **mask)
    expected = features_of(build(tau={"0": 0.3, "1": 0.6, "2": 0.0}, **mask), workdir)
    torch.testing.assert_close(features_of(hooked, workdir), expected, atol=1e-4, rtol=0)


def test_a_parameter_on_the_logits_is_trained(build, workdir):
    tuner, pixels = (
        Tuner(build(hook="asking:Scale", finetune={"steps": 2}), workdir, CPU),
        torch.tensor(PIXELS),
    )
    tuner.tuned(pixels[:4].unflatten(0, (1, 2, 2)), [0], flips=False)(pixels[None, 4:])
    assert tuner.encoder.hook.module.by != 0.3


def test_logits_of_another_shape_are_refused(build, workdir):
    with pytest.raises(WorkError, match=r"asking:Cut.*must return \(batch, heads, tokens, tokens\)"):
        features_of(build(hook="asking:Cut"), workdir)


def test_the_manuals_example_replaces_patches_of_like_colour_in_training_only(build, workdir):
    hook = build_encoder(build(hook="idea:LikePatches"), workdir).hook.module
    pixels, tokens = torch.zeros(1, 16, 16, 3), torch.randn(1, 17, 32)
    pixels[:, :8] = 255
    changed = (hook.train()(tokens, 0, pixels, (4, 4), progress=0) != tokens).any(dim=-1)[0].tolist()
    assert changed in ([False] + [True] * 8 + [False] * 8, [False] * 9 + [True] * 8)
    assert hook.eval()(tokens, 0, pixels, (4, 4), progress=1).equal(tokens)

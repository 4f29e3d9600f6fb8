"""A user's hook: where it runs, what it may do, and how its mistakes are told."""

import json
import sys

import pytest
import torch

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Weights
from cdfsl_bench.weights.library import build_encoder
from tests.encoder.reference import random_pixels
from tests.encoder.test_architectures import normalised

CPU, PIXELS = torch.device("cpu"), random_pixels(5)
HOOKS = """\
import torch
from torch import nn


class Prompt(nn.Module):
    def __init__(self, count=2, flag=False):
        super().__init__()
        self.count, self.make = count, nn.LazyLinear(32)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, tokens, block):
        if block != 1:
            return tokens
        self.steps += self.training
        return torch.cat([tokens, self.make(tokens[:, : self.count])], dim=1)


def noisy(tokens, block, size=1.0):
    return tokens + size * torch.randn_like(tokens)


def mixing(tokens, block):
    return tokens.lerp(tokens[torch.randperm(len(tokens))], 0.5)


def narrow(tokens, block):
    return tokens[..., :3]


def failing(tokens, block):
    return tokens.no_such_thing


def scaled(support, query, by):
    return by * query @ support.mean(dim=2).mT
"""


@pytest.fixture
def build(tiny_model, workdir, tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "hooks", raising=False)
    return lambda **options: Builder(workdir, tmp_path).build(
        {"model": tiny_model, "image_size": 16} | options
    )


@pytest.fixture
def command(cli, build, tiny_model):
    return lambda *words: cli(*words, "--model", tiny_model, "--image-size", 16, "--precision", "fp32")


@torch.no_grad()
def test_added_tokens_equal_timms_with_the_hook_before_each_block(build, workdir):
    method = build(hook={"use": "hooks:Prompt", "count": 3})
    theirs = build_encoder(method, workdir)
    for index, block in enumerate(theirs.net.blocks):
        block.register_forward_pre_hook(lambda _, given, index=index: theirs.hook.module(given[0], index))
    ours = Extractor(build_encoder(method, workdir), CPU, torch.float32).features(PIXELS, method)
    torch.testing.assert_close(ours, theirs.net(normalised(PIXELS)), atol=1e-4, rtol=0)
    assert not torch.allclose(ours, build_encoder(build(), workdir)(torch.tensor(PIXELS)), atol=1e-2)


def test_random_draws_repeat_and_leave_the_callers_generator_alone(build, workdir):
    method, before = build(hook="hooks:noisy"), torch.get_rng_state()
    first, second = (
        Extractor(build_encoder(method, workdir), CPU, torch.bfloat16).features(PIXELS, method) for _ in "12"
    )
    assert first.equal(second) and torch.get_rng_state().equal(before)


def test_the_source_and_each_keyword_are_in_the_key(build, tmp_path):
    hooks = [None, "hooks:Prompt", {"use": "hooks:Prompt", "count": 3}, {"use": "hooks:Prompt", "flag": True}]
    keys = [build(hook=each, source="glyphs").weights_key for each in hooks]
    (tmp_path / "hooks.py").write_text(HOOKS + "# edited")
    assert len({*keys, build(hook=hooks[1], source="glyphs").weights_key}) == 5


def test_training_saves_the_hooks_parameters_and_evaluate_needs_them(command, build, workdir, tmp_path):
    file, scoring = tmp_path / "out.safetensors", ("evaluate", "digits", "--episodes", 5, "--checkpoint")
    training = "train", "glyphs", "--images-per-class", 2, "--epochs", 3
    assert command(*training, "--hook", "hooks:Prompt", "--out", file)[0] == 0
    saved = Weights.load(file).tensors
    start, loaded = (
        build_encoder(build(hook="hooks:Prompt", checkpoint=each), workdir).hook.module
        for each in (None, str(file))
    )
    assert loaded.make.weight.equal(saved["hook/module.make.weight"]) and loaded.steps == 3
    assert 0 < (loaded.make.weight - start.make.weight).abs().max() < 0.004
    status, out, _ = command(*scoring, file, "--hook", '{use: "hooks:Prompt", count: 2}', "--json")
    assert status == 0 and json.loads(out)[0]["options"]["hook"] == {"use": "hooks:Prompt", "count": 2}
    assert "trained with a hook" in command(*scoring, file)[2]
    assert "another hook" in command(*scoring, file, "--hook", "hooks:noisy")[2]


def test_fine_tuning_trains_the_hook_afresh_in_each_episode(build, workdir):
    tuner = Tuner(build(hook="hooks:Prompt", finetune={"scope": "last", "steps": 2}), workdir, CPU)
    hook, pixels = tuner.encoder.hook.module, torch.tensor(PIXELS)
    start = hook.make.weight.clone()
    first, second = (
        tuner.tuned(pixels[:4].unflatten(0, (1, 2, 2)), [0], flips=False)(pixels[None, 4:]) for _ in "12"
    )
    assert first.equal(second) and hook.steps == 2 and not hook.make.weight.equal(start)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--hook", "hooks:failing"], 1, ['"hooks:failing" failed: AttributeError', "hooks.py, line 31"]),
        (["--hook", "hooks:narrow"], 1, ['"hooks:narrow" must return', "(2, 17, 3)"]),
        (["--hook", "hooks:mixing"], 1, ["mixes the images of a batch"]),
        (["--hook", "{use: 'hooks:Prompt', cuont: 1}"], 2, ['cannot load "hooks:Prompt"', "cuont"]),
        (["--hook", "{use: 'hooks:noisy', sise: 1}"], 2, ["sise"]),
        (["--hook", "{count: 1}"], 2, ["`use` and its keywords"]),
        (["--hook", "hooks:Prompt", "--readout-weight", 0.5], 1, ["rollout needs as many tokens"]),
        (["--head", "{use: 'hooks:scaled', by: text}"], 1, ['"hooks:scaled" failed: TypeError', "line 35"]),
        (["--head", "{use: cosine, shrinkage: 1}"], 2, ["It takes none"]),
    ],
)
def test_a_mistake_names_the_plug_in(command, arguments, status, words):
    found, _, err = command("evaluate", "digits", "--episodes", 5, *arguments)
    assert found == status and all(word in err for word in words), err


def test_a_syntax_error_names_its_line(build, tmp_path):
    (tmp_path / "typo.py").write_text("x = 1\ndef hook(:\n")
    with pytest.raises(InputError, match=r"SyntaxError.*typo.py, line 2"):
        build(hook="typo:hook")


def test_a_head_gets_its_keywords(command):
    right, wrong = (
        json.loads(
            command(
                "evaluate",
                "digits",
                "--episodes",
                20,
                "--json",
                "--head",
                f"{{use: 'hooks:scaled', by: {by}}}",
            )[1]
        )[0]
        for by in (1, -1)
    )
    assert right["accuracy"] > 20 > wrong["accuracy"]

"""Checkpoints and models that hold more, or something else, than the plain network."""

import json
import shutil

import numpy as np
import peft
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from timm.layers import resample_abs_pos_embed

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import Architecture
from cdfsl_bench.weights.foreign import import_checkpoint
from cdfsl_bench.weights.library import build_encoder, read_weights
from tests.encoder.test_codebases import HALF, IMAGENET, PIXELS, assert_computes, make, named

ONES = torch.ones(3, 24)


@pytest.mark.parametrize(
    ("prefix", "extra", "words"),
    [
        ("", "Prompt_Tokens", "tuned tensor"),
        ("", "blocks.1.adaptmlp.down_proj.weight", "tuned tensor"),
        ("backbone.", "prompt_embeddings", "tuned tensor"),
        ("visual.", "head.adapter.fc.weight", "tuned tensor"),
        ("", "gain", "no place for"),
        ("model.", "neck.weight", "no place for"),
    ],
)
def test_a_tensor_that_would_be_dropped_is_refused_by_name(load, prefix, extra, words):
    with pytest.raises(InputError, match=rf"{words}.*{extra}"):
        load(named(make(), prefix) | {extra: ONES})


@pytest.mark.parametrize("extra", ["layer1.0.adapter.weight", "vpt.tokens"])
def test_the_same_holds_for_a_cnn(tmp_path, extra):
    torch.save(timm.create_model("test_resnet").state_dict() | {extra: ONES}, tmp_path / "cnn.pt")
    with pytest.raises(InputError, match=extra):
        import_checkpoint(tmp_path / "cnn.pt", Architecture.from_timm("test_resnet"))


def test_heads_and_a_training_scripts_state_are_harmless(load):
    net = make()
    content = {"model": named(net, "encoder.") | {"encoder.head.weight": ONES, "classifier.0.weight": ONES}}
    content |= {
        "optimizer": {"state": {0: {"exp_avg": ONES}}},
        "best_acc": torch.tensor(0.9),
        "rng_state": ONES,
    }
    assert_computes(load(content | {"dino_loss": {"center": ONES}}), net, HALF)


def test_a_saved_model_keyword_that_we_do_not_apply_is_refused(load):
    with pytest.raises(InputError, match="act_layer: 'relu'"):
        load({"state_dict": named(make()), "args": {"model_kwargs": {"drop_rate": 0.1, "act_layer": "relu"}}})


def smooth_positions(rows, columns):
    coarse = torch.randn(1, 1 + 25, 24, generator=torch.Generator().manual_seed(0))
    return resample_abs_pos_embed(coarse, [rows, columns])


@pytest.mark.parametrize(("rows", "columns"), [(8, 32), (16, 8)])
def test_a_grid_that_is_not_square_is_resampled_from_its_shape_or_refused(load, rows, columns):
    net, positions = make(), smooth_positions(rows, columns)
    tensors = named(net) | {"pos_embed": positions}
    with pytest.raises(InputError, match=f"grid of {rows} × {columns} patches"):
        load(tensors)
    net.pos_embed.data = resample_abs_pos_embed(positions, [4, 4], [rows, columns])
    for arguments in (
        {"input_size": [3, 4 * rows, 4 * columns]},
        {"model_kwargs": {"img_size": (4 * rows, 4 * columns)}},
    ):
        assert_computes(load({"state_dict": tensors, "args": arguments}), net, HALF)
    load(named(net) | {"pos_embed": smooth_positions(16, 16)})


@pytest.mark.parametrize(
    "settings",
    [
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": [120] * 3, "image_std": [60] * 3},
        {"rescale_factor": 1 / 127.5},
    ],
)
def test_a_processors_settings_apply_as_in_transformers(tiny_model, tmp_path, settings):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    settings = json.loads((folder / "preprocessor_config.json").read_text()) | settings
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    inputs = transformers.ViTImageProcessor(do_resize=False, **settings)(list(PIXELS), return_tensors="pt")
    torch.testing.assert_close(
        read_weights(str(folder)).build(16).normalise(torch.tensor(PIXELS)), inputs.pixel_values
    )
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | {"do_flip_channel_order": True}))
    with pytest.raises(InputError, match="do_flip_channel_order"):
        read_weights(str(folder))


@pytest.mark.parametrize("name", ["vit", "test_resnet"])
def test_a_model_for_grey_images_sees_their_grey(load, tmp_path, name):
    net = make(in_chans=1) if name == "vit" else timm.create_model(name, in_chans=1, num_classes=0).eval()
    content = {"state_dict": net.state_dict(), "args": {"mean": [0.4], "std": [0.2]}}
    encoder = load(content) if name == "vit" else None
    if encoder is None:
        torch.save(content, tmp_path / "grey.pt")
        encoder = import_checkpoint(tmp_path / "grey.pt", Architecture.from_timm(name)).build(16)
    grey = torch.tensor(np.array([Image.fromarray(each).convert("F") for each in PIXELS]))
    expected = net((grey.view(-1, 1, 16, 16) / 255 - 0.4) / 0.2)
    torch.testing.assert_close(encoder(torch.tensor(PIXELS)), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("plain", "averaged"), [("state_dict", "state_dict_ema"), ("model", "model_ema.module")]
)
def test_a_moving_average_is_taken_unless_the_other_is_named(
    tiny_model, workdir, tmp_path, capsys, plain, averaged
):
    tensors = safetensors.torch.load_file(f"{tiny_model}/model.safetensors")
    torch.save(
        {plain: tensors, averaged: {name: 0.9 * each for name, each in tensors.items()}}, tmp_path / "pair.pt"
    )

    def build(**options):
        return Builder(workdir, tmp_path).build({"model": tiny_model, "image_size": 16} | options)

    average = build(checkpoint=str(tmp_path / "pair.pt"))
    assert f"network {averaged}," in capsys.readouterr().err
    other = build(checkpoint=str(tmp_path / "pair.pt"), network=plain)
    shutil.rmtree(workdir.root / "cache")
    first, second = (build_encoder(each, workdir).net.cls_token for each in (average, other))
    assert first.equal(0.9 * second) and other.key == build().key
    with pytest.raises(InputError, match=f"It holds: {plain}, {averaged}"):
        build(checkpoint=str(tmp_path / "pair.pt"), network="student")


def with_lora(tiny_model, **settings):
    torch.manual_seed(0)
    base = transformers.Dinov2ForImageClassification.from_pretrained(tiny_model)
    layers = [
        name for name, each in base.named_modules() if isinstance(each, torch.nn.Linear | torch.nn.Conv2d)
    ]
    config = peft.LoraConfig(
        r=4, lora_alpha=6, target_modules=layers[:-1:2], init_lora_weights=False, **settings
    )
    tuned = peft.get_peft_model(base, config).eval()
    for name, each in tuned.named_parameters():
        if "modules_to_save" in name:
            each.data += 0.1
    return tuned


@pytest.mark.parametrize("form", ["folder", "adapter", "whole"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "use_rslora": True,
            "alpha_pattern": {"fc1": 2, "fc2": 3},
            "modules_to_save": ["classifier", "layernorm"],
        },
    ],
)
def test_a_merged_lora_gives_the_features_of_pefts_own_merge(tiny_model, tmp_path, form, settings):
    tuned = with_lora(tiny_model, **settings)
    tuned.save_pretrained(tmp_path)
    torch.save(tuned.state_dict(), tmp_path / "whole.pt")
    place = {
        "folder": tmp_path,
        "adapter": tmp_path / "adapter_model.safetensors",
        "whole": tmp_path / "whole.pt",
    }[form]
    encoder, net = read_weights(tiny_model, str(place)).build(16), tuned.merge_and_unload().dinov2
    assert_computes(encoder, lambda images: net(images).pooler_output, IMAGENET)
    assert not torch.allclose(
        encoder(torch.tensor(PIXELS)), read_weights(tiny_model).build(16)(torch.tensor(PIXELS)), atol=0.05
    )


def test_a_lora_that_cannot_be_merged_says_how(tiny_model, tmp_path):
    with_lora(tiny_model, use_dora=True).save_pretrained(tmp_path / "dora")
    with pytest.raises(InputError, match=r"use_dora.*merge_and_unload"):
        read_weights(tiny_model, str(tmp_path / "dora"))
    with_lora(tiny_model).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"an adapter for .* not for"):
        read_weights("vit_tiny_patch16_224.augreg_in21k", str(tmp_path))
    with pytest.raises(InputError, match="Give it as the checkpoint"):
        read_weights(str(tmp_path))
    (tmp_path / "adapter_config.json").unlink()
    with pytest.raises(InputError, match=r"scale.*merge_and_unload"):
        read_weights(tiny_model, str(tmp_path))

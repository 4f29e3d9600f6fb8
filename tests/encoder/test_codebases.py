"""Other codebases' tensor names, and the settings that no shape shows, against the networks that wrote them."""

import argparse
import re
import shutil

import pytest
import timm
import torch
import torchvision
import transformers
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.options import Options
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.report.table.labels import backbone_name
from cdfsl_bench.sweep.planning.rows import Rows
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.library import build_encoder, read_weights
from tests.encoder.conftest import SMALL, VIT
from tests.encoder.reference import random_pixels
from tests.encoder.test_architectures import normalised, shaken
from tests.tiny import HEADS, SIZE

PIXELS = random_pixels(2)
IMAGENET, CLIP, HALF = (
    (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD),
    (0.5, 0.5),
)


def make(name=VIT, **arguments):
    return shaken(timm.create_model(name, **{"num_classes": 0} | SMALL | arguments))


def named(net, prefix="", renames=()):
    tensors = net.state_dict()
    for pattern, replacement in renames:
        tensors = {re.sub(pattern, replacement, name): each for name, each in tensors.items()}
    return {prefix + name: each for name, each in tensors.items()}


@torch.no_grad()
def assert_computes(encoder, net, statistics, pixels=PIXELS):
    expected = net(normalised(pixels, *statistics))
    torch.testing.assert_close(
        encoder(torch.tensor(pixels)), expected, atol=1e-4 * expected.abs().max().item(), rtol=0
    )


@pytest.mark.parametrize("name", ["vit_small_patch14_dinov2", "vit_giant_patch14_dinov2"])
def test_dinov2s_chunked_blocks(load, name):
    net = make(name, depth=4, mlp_ratio=4)
    renames = [(r"^blocks\.(\d)", lambda found: f"blocks.{int(found[1]) // 2}.{found[1]}")]
    renames += [("fc1", "w12"), ("fc2", "w3")] * ("giant" in name)
    encoder = load({"teacher": named(net, "backbone.", renames)}, name, depth=4, mlp_ratio=4)
    assert_computes(encoder, net, IMAGENET)


@pytest.mark.parametrize("prefix", ["", "visual.", "module.visual."])
def test_open_clips_names(load, prefix):
    net = make("vit_base_patch32_clip_224")
    renames = [("^blocks", "transformer.resblocks"), ("patch_embed.proj", "conv1"), (r"^norm\.", "ln_post.")]
    renames += [("norm_?", "ln_"), (r"qkv\.", "in_proj_"), ("attn.proj", "attn.out_proj")]
    tensors = named(net, prefix, [*renames, ("fc1", "c_fc"), ("fc2", "c_proj")])
    tensors[f"{prefix}class_embedding"] = tensors.pop(f"{prefix}cls_token")[0, 0]
    tensors[f"{prefix}positional_embedding"] = tensors.pop(f"{prefix}pos_embed")[0]
    tensors[f"{prefix}proj"] = torch.ones(24, 8)
    assert_computes(load({"state_dict": tensors}, "vit_base_patch32_clip_224"), net, CLIP)
    with pytest.raises(InputError, match=r"patch_embed\.proj\.weight .* has shape"):
        load(tensors, "vit_base_patch32_clip_224", patch_size=8)


def test_openais_clip_has_quick_gelu_as_in_transformers(load):
    sizes = {"hidden_size": 24, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3}
    config = transformers.CLIPVisionConfig(image_size=16, patch_size=4, hidden_act="quick_gelu", **sizes)
    net = shaken(transformers.CLIPVisionModel(config))
    encoder = load(net.state_dict(), "vit_base_patch16_clip_224.openai")
    assert_computes(encoder, lambda images: net(images).pooler_output, CLIP)


def test_the_weights_that_timm_lists_for_quick_gelu_get_it():
    listed = {name.replace("_quickgelu", "") for name in timm.list_pretrained("vit_base*quickgelu*")}
    names = [
        f"vit_base_patch32_clip_224.{tag}" for tag in ("openai", "metaclip_400m", "laion2b", "openai_ft_in1k")
    ]
    assert (
        {name for name in names if "quickgelu" in Architecture.from_timm(name).name}
        == listed & set(names)
        != set()
    )


def test_torchvisions_names(load):
    net = shaken(torchvision.models.VisionTransformer(16, 4, 2, 3, 24, 96))
    encoder = load(net.state_dict())
    net.heads = torch.nn.Identity()
    assert_computes(encoder, net, IMAGENET)


def test_timm_converts_another_family_and_the_teacher_is_taken(tmp_path):
    net = shaken(timm.create_model("test_convnext", num_classes=0))
    renames = [("^stem", "downsample_layers.0"), (r"stages\.(\d)\.downsample", r"downsample_layers.\1")]
    renames += [(r"\.blocks", ""), ("conv_dw", "dwconv"), (r"mlp\.fc", "pwconv"), ("head.norm", "norm")]
    teacher = named(net, "backbone.", renames)
    torch.save(
        {"teacher": teacher, "student": {name: -each for name, each in teacher.items()}}, tmp_path / "a.pt"
    )
    encoder = read_weights("test_convnext", str(tmp_path / "a.pt")).build(32)
    assert_computes(encoder, net, IMAGENET, random_pixels(2, 32))


def test_moco_v3s_small_vit_has_twelve_heads_and_its_base_encoder_counts(load):
    net = make(embed_dim=384, depth=1, num_heads=12)
    momentum = {name: -each for name, each in named(net, "module.momentum_encoder.").items()}
    content = {"state_dict": named(net, "module.base_encoder.") | momentum}
    assert_computes(load(content, embed_dim=384, depth=1, num_heads=6), net, IMAGENET)


@pytest.mark.parametrize(("tag", "statistics"), [("", IMAGENET), (".r160_in1k", HALF)])
def test_dinos_statistics_hold_unless_a_tag_names_others(tmp_path, tag, statistics):
    net = shaken(timm.create_model("test_vit", num_classes=0))
    torch.save({"teacher": named(net, "backbone.")}, tmp_path / "dino.pth")
    encoder = read_weights(f"test_vit{tag}", str(tmp_path / "dino.pth")).build(160)
    assert_computes(encoder, net, statistics, random_pixels(1, 160))


def test_a_fine_tuned_mae_averages_before_its_norm(load):
    net = make(global_pool="avg")
    encoder = load({"model": net.state_dict(), "args": argparse.Namespace(global_pool=True)})
    assert_computes(encoder, net, IMAGENET)


def test_the_arguments_of_timms_training_script_count(load):
    net, statistics = make(num_heads=2), ([0.1, 0.2, 0.3], [0.3, 0.2, 0.1])
    arguments = argparse.Namespace(mean=statistics[0], std=statistics[1], model_kwargs={"num_heads": 2})
    assert_computes(load({"state_dict": net.state_dict(), "args": arguments}), net, statistics)


@pytest.mark.parametrize("name", ["eva_large_patch14_196", "beit3_base_patch16_224"])
def test_timms_average_pooled_vits_do_so_except_in_our_released_checkpoints(load, name):
    net, architecture = make(name), Architecture.from_timm(name).replace(arguments=SMALL)
    statistics = architecture.mean, architecture.std
    assert_computes(load(net.state_dict(), name), net, statistics)
    released = Weights(Architecture(**architecture.model_dump(exclude={"pooling"})), dict(net.state_dict()))
    assert released.digest() != Weights(architecture, released.tensors).digest()
    net.global_pool = "token"
    assert_computes(released.build(16), net, statistics)


@pytest.fixture
def build(tiny_model, workdir, tmp_path):
    return lambda **options: Builder(workdir, tmp_path).build(
        Options.checked({"model": tiny_model, "image_size": SIZE} | options).given()
    )


def test_each_setting_can_be_given_and_outlives_the_cache(build, weights, workdir):
    settings = {
        "attention_heads": 2,
        "normalization": {"mean": [0.4] * 3, "std": [0.2] * 3},
        "pooling": "mean",
    }
    arguments = weights.architecture.arguments | {"num_heads": 2, "global_pool": "avg", "fc_norm": False}
    net = timm.create_model(weights.architecture.name, **arguments).eval()
    net.load_state_dict(weights.tensors)
    method = build(**settings)
    shutil.rmtree(workdir.cache.root)
    encoder = build_encoder(method, workdir)
    assert_computes(encoder, net, (0.4, 0.2))
    assert (options_of(method), method.parts) == (settings, (encoder.last,))
    assert len({build().key, *(build(**{name: value}).key for name, value in settings.items())}) == 4
    assert build(attention_heads=HEADS, normalization="imagenet", pooling="cls") == build()


def test_the_settings_are_printed_with_a_foreign_checkpoint_every_time(build, weights, tmp_path, capsys):
    torch.save(weights.tensors, tmp_path / "theirs.pt")
    weights.save(tmp_path / "ours.safetensors")
    numbers = "mean 0.485, 0.456, 0.406; std 0.229, 0.224, 0.225"
    words = f"attention_heads 4, normalization imagenet ({numbers}) and pooling cls"
    for _ in range(2):
        method = build(checkpoint=str(tmp_path / "theirs.pt"))
        assert words in capsys.readouterr().err and words in backbone_name(method)
    assert build(checkpoint=str(tmp_path / "ours.safetensors")).key == method.key
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attention_heads": 5}, "do not divide the model's 32 channels"),
        ({"normalization": "imagnet"}, 'Did you mean "imagenet"'),
        ({"normalization": {"mean": 124, "std": 58}}, "less than or equal to 1"),
        ({"pooling": "mean", "readout_weight": 0.5}, "set pooling to cls"),
        ({"pooling": "mean", "readout_weight": 0.5, "features": "multi-block"}, "set pooling to cls"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(build, options, cause):
    with pytest.raises(InputError, match=cause):
        build(**options)


def test_a_sweeps_settings_reach_every_row_without_a_model_of_its_own(
    tiny_model, tiny_cnn, workdir, tmp_path
):
    backbone = {"model": tiny_model, "image_size": SIZE, "pooling": "mean"}
    methods = {"lda": {"head": "lda"}, "other": {"model": tiny_model}}
    spec = SweepSpec.checked({"name": "a", "backbone": backbone, "targets": "digits", "methods": methods})
    rows = Rows(spec, Builder(workdir, tmp_path))
    assert [row.name for row in rows.fixed_rows() if not row.methods[0].backbone.averages] == ["other"]
    with pytest.raises(InputError, match="pooling is for plain ViTs"):
        rows.with_fixed({"checkpoint": tiny_cnn})

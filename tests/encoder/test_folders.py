"""Models as timm, transformers, PEFT and training scripts leave them on disk, against the networks that wrote them."""

import json

import peft
import pytest
import timm
import torch
import transformers
from timm.models._hub import save_for_hf
from torch import nn

from cdfsl_bench.methods import Builder
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.options import Options
from cdfsl_bench.weights.library import _check_base, build_encoder, read_weights
from tests.encoder.test_architectures import shaken
from tests.encoder.test_codebases import CLIP, HALF, IMAGENET, assert_computes

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 4}


@pytest.mark.parametrize("source", ["", "local-dir:"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("test_resnet", {}),
        ("vit_tiny_patch16_224", SMALL_VIT),
        ("vit_tiny_patch16_224", SMALL_VIT | {"global_pool": "avg"}),
    ],
)
def test_a_timm_folder_is_a_model(tmp_path, workdir, source, name, arguments):
    statistics = {"mean": (0.3,) * 3, "std": (0.2,) * 3}
    net = shaken(
        timm.create_model(name, num_classes=3, pretrained_cfg_overlay=statistics, **arguments)
    ).eval()
    save_for_hf(net, str(tmp_path), model_args=arguments, safe_serialization=True)
    method = Builder(workdir, tmp_path).build(Options(model=f"{source}{tmp_path}", image_size=16).given())
    assert_computes(
        build_encoder(method, workdir),
        lambda images: net.forward_head(net.forward_features(images), pre_logits=True),
        (0.3, 0.2),
    )


def test_shards_are_one_model_and_a_changed_one_is_noticed(tiny_model, tmp_path, workdir):
    net = transformers.AutoModel.from_pretrained(tiny_model)
    transformers.BitImageProcessor(image_mean=IMAGENET[0], image_std=IMAGENET[1]).save_pretrained(tmp_path)
    net.save_pretrained(tmp_path, max_shard_size="50KB")
    whole = read_weights(tiny_model).digest()
    assert read_weights(str(tmp_path)).digest() == read_weights(tiny_model, str(tmp_path)).digest() == whole
    Builder(workdir, tmp_path).build({"model": str(tmp_path), "image_size": 16})
    shard = max(tmp_path.glob("model-*"))
    shard.unlink()
    with pytest.raises(InputError, match=shard.name):
        Builder(workdir, tmp_path).build({"model": str(tmp_path), "image_size": 16})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda body: nn.Sequential(*body),
        lambda body: nn.ModuleDict({"backbone": nn.Sequential(*body), "projection_head": nn.Linear(2, 2)}),
        lambda body: nn.Sequential(
            nn.Sequential(*body[:-1]), nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
        ),
        lambda body: nn.Sequential(*body, nn.Linear(2, 2)),
    ],
    ids=["alone", "lightly", "fastai", "with a head"],
)
@pytest.mark.parametrize("model", ["test_resnet", "resnet18"])
def test_a_cnn_whose_parts_are_numbered(tmp_path, wrap, model):
    net = shaken(timm.create_model(model, num_classes=0)).eval()
    torch.save({"state_dict": wrap(list(net.children())[:-1]).state_dict()}, tmp_path / "cnn.pt")
    weights = read_weights(model, str(tmp_path / "cnn.pt"))
    assert_computes(weights.build(16), net, (weights.architecture.mean, weights.architecture.std))


@pytest.mark.parametrize(("kind", "statistics"), [("CLIP", CLIP), ("Siglip", HALF)])
def test_a_two_tower_models_lora_changes_the_image_tower_by_its_own_part(tmp_path, kind, statistics):
    torch.manual_seed(0)
    towers = {
        "text_config": TOWER | {"vocab_size": 9},
        "vision_config": TOWER | {"image_size": 16, "patch_size": 4},
    }
    net = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**towers))
    net.save_pretrained(tmp_path / "base")
    processor = {"image_mean": statistics[0], "image_std": statistics[1]}
    (tmp_path / "base/preprocessor_config.json").write_text(json.dumps(processor))
    config = peft.LoraConfig(
        r=2, lora_alpha=8, target_modules=["q_proj", "v_proj", "fc1"], init_lora_weights=False
    )
    tuned = peft.get_peft_model(net, config).eval()
    tuned.save_pretrained(tmp_path / "lora")
    encoder = read_weights(str(tmp_path / "base"), str(tmp_path / "lora")).build(16)
    tower = tuned.merge_and_unload().vision_model
    assert_computes(encoder, lambda images: tower(images).pooler_output, statistics)


@pytest.mark.parametrize(
    ("base", "same", "other"),
    [
        (
            "openai/clip-vit-base-patch16",
            "vit_base_patch16_clip_224.openai",
            "vit_base_patch16_clip_224.laion2b",
        ),
        (
            "google/siglip-base-patch16-224",
            "vit_base_patch16_siglip_224.webli",
            "vit_base_patch16_siglip_224.v2_webli",
        ),
    ],
)
def test_an_adapter_fits_timms_copy_of_its_model(tmp_path, base, same, other):
    _check_base(same, base, tmp_path)
    with pytest.raises(InputError, match="is an adapter for"):
        _check_base(other, base, tmp_path)

import json
import shutil

import pytest
import timm
import torch
import transformers
from timm.models.vision_transformer import VisionTransformer

from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.vit import Vit
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Adjustment, Readout
from cdfsl_bench.weights.hub import WEIGHT_FILES, model_file
from cdfsl_bench.weights.identity import resolve_backbone
from cdfsl_bench.weights.library import read_weights
from tests.encoder.extracting import extract
from tests.encoder.reference import MEAN, STD, plain_rollout, random_pixels

SMALL = {"img_size": 16, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 3, "num_classes": 0}
NETS = {
    "plain": lambda: VisionTransformer(**SMALL),
    "no-qkv-bias": lambda: VisionTransformer(**SMALL, qkv_bias=False),
    "qk-norm": lambda: VisionTransformer(**SMALL, qk_norm=True, init_values=0.5),
    "inner-norms": lambda: VisionTransformer(
        **SMALL, scale_attn_norm=True, scale_mlp_norm=True, init_values=1
    ),
    "registers": lambda: timm.create_model("vit_small_patch14_reg4_dinov2", **SMALL),
    "swiglu": lambda: timm.create_model("vit_giant_patch14_dinov2", **SMALL, mlp_ratio=4),
    "distilled": lambda: timm.create_model("deit_tiny_distilled_patch16_224", **SMALL),
    "pre-norm": lambda: timm.create_model("vit_base_patch16_clip_quickgelu_224", **SMALL),
}


def shaken(net):
    """Fresh models have zero biases and nearly uniform attention, which would hide mistakes."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return net.eval()


def normalised(pixels, mean=MEAN, std=STD):
    return torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)


def features_of(vit, pixels, tau=None, **readout):
    extractor = Extractor(vit, torch.device("cpu"), torch.float32)
    return extract(extractor, pixels, Adjustment(tau=tau or {}), Readout(**readout))


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("taus", [(1, 1), (0.3, 2), (0, 0.5), (2, 0)])
@pytest.mark.parametrize("weight", [0, 0.5])
@torch.no_grad()
def test_equals_timm_with_its_attention_scale_multiplied(name, taus, weight):
    net, pixels, maps = shaken(NETS[name]()), random_pixels(2), []
    for block, tau in zip(net.blocks, taus, strict=True):
        block.attn.fused_attn = False
        block.attn.scale *= tau
        block.attn.attn_drop.register_forward_hook(lambda _, __, output: maps.append(output))
    tokens, prefix = net.forward_features(normalised(pixels)), net.num_prefix_tokens
    expected = [
        (1 - weight) * each[0] + weight * plain_rollout(heads, "max", 0.6, prefix) @ each[prefix:]
        for each, heads in zip(tokens.numpy(), torch.stack(maps, dim=1).numpy(), strict=True)
    ]
    vit = Vit(shaken_like(net, name), MEAN.tolist(), STD.tolist())
    features = features_of(vit, pixels, dict(enumerate(taus)), weight=weight, discard_ratio=0.6, fusion="max")
    for ours, theirs in zip(features, expected, strict=True):
        assert ours.tolist() == pytest.approx(theirs, abs=1e-4)


def shaken_like(net, name):
    twin = NETS[name]()
    twin.load_state_dict(net.state_dict())
    return twin


@pytest.mark.parametrize("kind", ["vit", "dinov2", "dinov2_with_registers"])
@pytest.mark.parametrize("saved_as", ["folder", "state-dict"])
@torch.no_grad()
def test_reads_what_transformers_saves(tmp_path, tiny_model, kind, saved_as):
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 60}
    config = transformers.AutoConfig.for_model(
        kind, image_size=16, patch_size=4, layer_norm_eps=0.01, **sizes
    )
    model = shaken(transformers.AutoModelForImageClassification.from_config(config))
    model.save_pretrained(tmp_path)
    shutil.copy(f"{tiny_model}/preprocessor_config.json", tmp_path)
    checkpoint = None
    if saved_as == "state-dict":
        checkpoint = str(tmp_path / "tuned.pt")
        torch.save(shaken(model).state_dict(), checkpoint)
    pixels = random_pixels(2)
    expected = model.base_model(normalised(pixels)).last_hidden_state[:, 0]
    features = features_of(read_weights(str(tmp_path), checkpoint).build(16), pixels)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)


# At the sizes that they were trained for, since the two libraries resample positions differently.
@pytest.mark.parametrize(
    ("model", "size", "mean", "std"),
    [("facebook/dinov2-small", 518, MEAN, STD), ("google/vit-base-patch16-224", 224, 0.5, 0.5)],
)
@torch.no_grad()
def test_tau_one_equals_timm_and_transformers_on_real_weights(model, size, mean, std):
    try:
        folder = model_file(model, *WEIGHT_FILES).parent
        vit = read_weights(model).build(size)
    except InputError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    pixels = random_pixels(1, size // 14).repeat(14, axis=1).repeat(14, axis=2)
    images = normalised(pixels, mean, std)
    by_timm = vit.net(images)
    by_transformers = transformers.AutoModel.from_pretrained(folder)(images).last_hidden_state[:, 0]
    features = features_of(vit, pixels)
    torch.testing.assert_close(features, by_timm, atol=5e-4, rtol=0)
    torch.testing.assert_close(features, by_transformers, atol=5e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("vit_smal_patch16_224", 'Did you mean "vit_small_patch16_224'),
        ("vit_small_patch16_224.dina", 'Did you mean "vit_small_patch16_224.dino"'),
        ("./no/such/folder", "does not exist"),
    ],
)
def test_a_model_that_does_not_exist_is_refused_by_name(model, cause):
    with pytest.raises(InputError) as refusal:
        read_weights(model)
    assert model in str(refusal.value)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("config.json", {"model_type": "beit"}, '"beit" model'),
        ("config.json", {"hidden_act": "unheard_of"}, "unheard_of"),
        ("config.json", {"num_hidden_layers": 4}, "lacks 14 backbone tensors"),
        ("config.json", {"num_attention_heads": 5}, "divisible"),
        ("config.json", "{", "not valid JSON"),
        ("config.json", "[]", "keys and values"),
        ("preprocessor_config.json", "{}", "lacks 'image_mean'"),
        ("preprocessor_config.json", None, "image processor"),
        ("model.safetensors", None, "holds no model.safetensors"),
    ],
)
def test_a_faulty_model_folder_gets_its_cause(tmp_path, tiny_model, name, change, cause):
    path = shutil.copytree(tiny_model, tmp_path / "model") / name
    if change is None:
        path.unlink()
    else:
        path.write_text(
            change if isinstance(change, str) else json.dumps(json.loads(path.read_text()) | change)
        )
    with pytest.raises(InputError, match=cause):
        read_weights(str(path.parent))


def test_an_image_size_between_patches_gets_its_neighbours(tiny_model, workdir):
    with pytest.raises(InputError, match="Use 16 or 20"):
        resolve_backbone(tiny_model, None, 18, workdir)

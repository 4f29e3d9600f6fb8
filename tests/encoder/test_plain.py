"""Models that are no plain ViT, as feature extractors."""

import pytest
import timm
import torch

from cdfsl_bench import Classifier, InputError, evaluate
from cdfsl_bench.encoder.base import Request
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.features import Part
from cdfsl_bench.weights.checkpoint import Architecture, Weights
from cdfsl_bench.weights.library import build_encoder, read_weights
from tests.encoder.reference import random_pixels
from tests.encoder.test_architectures import normalised, shaken
from tests.fewshot.synthetic import save_tinted

CPU = torch.device("cpu")
SMALL = {"embed_dim": 24, "depth": 2, "num_heads": 3}
FAMILIES = [
    ("test_resnet", {}, 32, "staged"),
    ("test_convnext", {}, 32, "staged"),
    ("test_efficientnet", {}, 32, "staged"),
    ("swin_tiny_patch4_window7_224", {"embed_dim": 24}, 64, "staged"),
    ("eva02_tiny_patch14_224", SMALL, 28, "transformer"),
    ("vit_small_patch16_dinov3", SMALL, 32, "transformer"),
    ("beit_base_patch16_224", SMALL, 32, "transformer"),
    ("vit_base_patch16_siglip_224", SMALL, 32, "transformer-without-cls"),
    ("cait_xxs24_224", SMALL, 32, "transformer-without-cls"),
    ("xcit_nano_12_p16_224", SMALL | {"num_heads": 2}, 32, "transformer-without-cls"),
    ("convit_tiny", {"embed_dim": 6}, 32, "staged"),
]


@pytest.mark.parametrize(("name", "arguments", "size", "kind"), FAMILIES, ids=[each[0] for each in FAMILIES])
@torch.no_grad()
def test_features_and_blocks_equal_timms_own(name, arguments, size, kind):
    architecture = Architecture.from_timm(name)
    fixed = {"img_size": size} if "img_size" in architecture.arguments else {}
    net = shaken(timm.create_model(name, num_classes=0, **arguments, **fixed))
    encoder = Weights(architecture.replace(arguments=arguments | fixed), dict(net.state_dict())).build(size)
    pixels, below = random_pixels(3, size), Part("mean", encoder.depth - 2)
    pooled = Extractor(encoder, CPU, torch.float32).pooled(pixels, Request(frozenset([encoder.last, below])))
    images = normalised(pixels, architecture.mean, architecture.std)
    maps = net.forward_intermediates(images, intermediates_only=True)[-2]
    if kind != "staged":
        maps = getattr(net, "fc_norm", torch.nn.Identity())(net.norm(maps.movedim(1, -1))).movedim(-1, 1)
    assert encoder.kind == kind
    for part, expected in ((encoder.last, net(images)), (below, maps.mean(dim=(2, 3)))):
        torch.testing.assert_close(pooled[part], expected, atol=1e-4 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize(
    "name", ["eva02_tiny_patch14_224", "vit_base_patch16_siglip_224", "beit_base_patch16_224"]
)
def test_weights_are_fitted_to_another_image_size(name):
    architecture = Architecture.from_timm(name)
    weights = Weights.random(architecture.replace(arguments=SMALL | architecture.arguments))
    assert weights.build(112)(torch.tensor(random_pixels(2, 112))).shape == (2, 24)


@torch.no_grad()
def test_a_real_resnet_equals_timms():
    try:
        encoder = read_weights("resnet18.a1_in1k").build(64)
    except InputError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    pixels, net = (
        random_pixels(2, 64),
        timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval(),
    )
    torch.testing.assert_close(encoder(torch.tensor(pixels)), net(normalised(pixels)), atol=1e-4, rtol=0)


def test_another_codebases_cnn_loads_strictly(tmp_path):
    net, path = shaken(timm.create_model("resnet10t")), tmp_path / "best.pt"
    torch.save({"state": {f"module.{name}": each for name, each in net.state_dict().items()}}, path)
    assert (
        read_weights("resnet10t", str(path))
        .tensors["layer4.0.conv1.weight"]
        .equal(net.layer4[0].conv1.weight)
    )
    with pytest.raises(InputError, match="lacks"):
        read_weights("resnet18d", str(path))
    torch.save(timm.create_model("resnet18d").state_dict(), path)
    with pytest.raises(InputError, match="no place for"):
        read_weights("resnet10t", str(path))


@pytest.fixture
def build(tiny_cnn, workdir, tmp_path):
    return lambda **options: Builder(workdir, tmp_path).build(
        {"checkpoint": tiny_cnn, "image_size": 32} | options
    )


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"tau": {"1": 0}}, "tau needs control of attention"),
        ({"mask_cls_from": 1}, "mask_cls_from needs"),
        ({"readout_weight": 0.5}, "readout_weight needs"),
        ({"abandonment": 0.5, "source": "glyphs"}, "abandonment needs"),
        ({"finetune": {"scope": "tau"}}, "finetune.scope tau needs"),
        ({"features": {"cls": [4]}}, "features.cls needs a CLS token"),
        ({"hook": "torch.nn:Identity"}, "hook needs tokens"),
    ],
)
def test_only_what_needs_attention_or_tokens_is_refused(build, options, name):
    with pytest.raises(InputError, match=name):
        build(**options)


@pytest.mark.parametrize("scope", ["all", "last"])
def test_fine_tuning_takes_no_statistics_from_supports_or_queries(build, workdir, scope):
    tuner = Tuner(build(finetune={"scope": scope, "steps": 2, "lr": 0.01}), workdir, CPU)
    before = {name: each.clone() for name, each in tuner.encoder.net.state_dict().items()}
    pixels = torch.tensor(random_pixels(10, 32))
    support, query = pixels[:4].unflatten(0, (2, 2)), pixels[4:]
    alone, together = (
        tuner.tuned(support[None], [0], flips=True)(each[None])[0, :1] for each in (query[:1], query)
    )
    torch.testing.assert_close(alone, together, atol=1e-3, rtol=1e-3)
    moved = {name for name, each in tuner.encoder.net.state_dict().items() if not each.equal(before[name])}
    assert not any("running" in name for name in moved)
    assert "layer4.0.conv1.weight" in moved and ("layer3.0.conv1.weight" in moved) == (scope == "all")


def test_a_cnn_trains_and_then_serves_evaluate_and_fit(cli, tiny_cnn, build, tmp_path, workdir):
    photos, trained = (
        save_tinted(tmp_path / "photos", dict.fromkeys("ab", 8)),
        tmp_path / "trained.safetensors",
    )
    arguments = (
        "--checkpoint",
        tiny_cnn,
        "--image-size",
        32,
        "--epochs",
        2,
        "--backbone-lr",
        0.01,
        "--out",
        trained,
    )
    assert cli("train", photos, *arguments)[0] == 0
    first, second = (build_encoder(build(checkpoint=str(each)), workdir).net for each in (tiny_cnn, trained))
    assert not first.layer1[0].conv1.weight.equal(second.layer1[0].conv1.weight)
    assert first.bn1.running_mean.equal(second.bn1.running_mean)
    method = {
        "checkpoint": trained,
        "image_size": 32,
        "features": "multi-block",
        "head": "lda",
        "workdir": workdir.root,
    }
    photos = save_tinted(tmp_path / "others", dict.fromkeys("ab", 8), seed=1)
    assert evaluate(photos, ways=2, shots=3, queries=2, episodes=20, quiet=True, **method)["accuracy"] > 80
    Classifier.fit(photos, search=True, **method).save(tmp_path / "classifier")
    assert {each.label for each in Classifier.load(tmp_path / "classifier").predict(photos / "b")} == {"b"}

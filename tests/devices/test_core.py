"""The compute core on every device of this machine, against the CPU in fp32. `make test-devices` runs this alone."""

import numpy as np
import pytest
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.unseen import seen_by
from cdfsl_bench.encoder.devices import computation_fault, present_devices
from cdfsl_bench.encoder.feeding import feed, in_batches
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.finetune import Tuner
from cdfsl_bench.fewshot.temperatures import fit_temperatures
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.training.job import train
from cdfsl_bench.weights.checkpoint import Weights
from tests.fewshot.synthetic import IMAGE_HEADS, save_tinted

CPU = torch.device("cpu")
HOOK = """
import torch


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(32) + 0.5)

    def forward(self, tokens, block):
        return tokens * self.gain
"""
SETTINGS = {
    "plain": {},
    "adjusted": {"tau": {"0": 0.3, "1": 0, "2": (0, 1, 2, 0.5)}, "mask_cls_from": 1},
    "zero-mask": {"mask_cls_from": 0, "mask_mode": "zero", "features": "multi-block"},
    "rollout": {"readout_weight": 0.5, "discard_ratio": 0.5, "fusion": "max"},
    "hook": {"hook": "gain:Gain"},
    "cnn": {"features": "multi-block", "image_size": 32},
}


@pytest.fixture(params=present_devices(), ids=str)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def builder(tmp_path_factory, shared_workdir):
    folder = tmp_path_factory.mktemp("devices")
    (folder / "gain.py").write_text(HOOK)
    return Builder(shared_workdir, folder)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return Data(data=str(save_tinted(tmp_path_factory.mktemp("photos"), dict.fromkeys("abcd", 24), tint=10)))


@pytest.fixture
def pool(builder, photos):
    return builder.open(photos)


@pytest.fixture
def build(builder, tiny_model, tiny_cnn):
    def method(name="plain", **options):
        weights = {"checkpoint": tiny_cnn} if name == "cnn" else {"model": tiny_model, "image_size": 16}
        return builder.build(weights | SETTINGS[name] | options)

    return method


def distance(found, expected):
    return float((found.cpu() - expected).norm() / expected.norm())


def test_a_small_computation_is_right(device):
    assert computation_fault(device) is None


def test_every_batch_arrives_whole_while_the_device_is_behind(device):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(203, 64, 64, 3), dtype=np.uint8)
    order, kept = random.permutation(len(pixels)), []
    side = 4096 if device.type == "cuda" else 8
    work = torch.ones(side, side, device=device)
    for batch in feed(pixels, in_batches(order, 10), device):
        work @ work
        kept.append(batch.clone())
    np.testing.assert_array_equal(torch.cat(kept).cpu().numpy(), pixels[order])


@pytest.mark.parametrize(("precision", "allowed"), [("fp32", 2e-5), ("bf16", 0.06)])
@pytest.mark.parametrize("name", SETTINGS)
def test_features_equal_the_cpus_also_from_kept_activations(
    device, build, pool, shared_workdir, name, precision, allowed
):
    expected = Evaluator(shared_workdir, CPU, afresh=True).features(build(name), pool)
    evaluator, method = Evaluator(shared_workdir, device, afresh=True), build(name, precision=precision)
    evaluator.features(method.replace(features="last", adjustment={}), pool, keep=[1, 2])
    for _ in range(2):
        evaluator.outputs.clear()
        assert distance(evaluator.features(method, pool, keep=[1, 2]), expected) < allowed


@pytest.mark.parametrize("head", [*IMAGE_HEADS, "metric"])
def test_scores_equal_the_cpus(device, build, pool, photos, shared_workdir, head):
    metric = {"data": photos, "selection": "held-out-images", "seed": 0, "images_per_class": 9}
    method = build(metric=metric) if head == "metric" else build(head=head)
    protocol = make_protocol(pool, Sampling(ways=2, shots=2, queries=2, episodes=300), 16)
    found, expected = (
        Evaluator(shared_workdir, each, afresh=True).evaluate(method, pool, protocol).scores
        for each in (device, CPU)
    )
    assert (
        np.abs(found.episodes - expected.episodes).mean() < 0.2
        and np.abs(found.halves - expected.halves).mean() < 0.2
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["plain", "hook", "cnn"])
def test_training_moves_the_weights_as_on_the_cpu(device, build, pool, photos, tmp_path, name, precision):
    options = {
        "source": photos,
        "epochs": 2,
        "batch_size": 48,
        "backbone_lr": 1e-4,
        "abandonment": 0.5 * (name == "plain"),
    }

    def trained(where, precision, **changes):
        workdir = Workdir(tmp_path / f"{len(list(tmp_path.iterdir()))}")
        tensors = Weights.load(
            train(
                build(name, precision=precision, **options | changes),
                pool,
                seen_by("training", pool),
                workdir,
                where,
            )
        ).tensors
        return torch.cat([each.flatten().float() for _, each in sorted(tensors.items())])

    start = trained(CPU, "fp32", backbone_lr=0, head_lr=0, epochs=1)
    assert torch.cosine_similarity(
        trained(device, precision) - start, trained(CPU, "fp32") - start, dim=0
    ) > (0.98 if precision == "fp32" else 0.7)


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("adjusted", "all"),
        ("adjusted", "tau"),
        ("hook", "last"),
        ("cnn", "all"),
        ("adjusted", "lora"),
        ("adjusted", "norms"),
    ],
)
def test_fine_tuning_labels_as_on_the_cpu(device, build, pool, shared_workdir, name, scope):
    method = build(name, features="last", finetune={"scope": scope, "steps": 3})
    protocol = make_protocol(
        pool, Sampling(ways=3, shots=2, queries=10, episodes=3), method.backbone.image_size
    )
    found, expected = (
        Tuner(method, shared_workdir, each).run(pool, protocol, 0, 3) for each in (device, CPU)
    )
    assert (found != expected).mean() < 0.03


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_temperatures_are_fitted_as_on_the_cpu(device, build, pool, shared_workdir, precision):
    found, expected = (
        fit_temperatures(
            Evaluator(shared_workdir, where),
            [build(features="multi-block", precision=each)],
            [pool],
            [[0], [1, 2]],
            (0, 3),
            0,
        )
        for where, each in ((device, precision), (CPU, "fp32"))
    )
    np.testing.assert_allclose(found[1], expected[1], atol=1e-2 if precision == "fp32" else 0.1)

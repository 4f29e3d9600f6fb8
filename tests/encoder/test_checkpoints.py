import argparse
import json
import os
import shutil
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.weights.checkpoint import FORMAT_VERSION, METADATA_KEY, Architecture
from cdfsl_bench.weights.foreign import import_checkpoint
from cdfsl_bench.weights.identity import resolve_backbone
from cdfsl_bench.weights.library import initial_weights, read_weights
from tests.tiny import DIM, SIZE


@pytest.fixture
def tensors(weights):
    """Not the model's own, so that loading nothing would show."""
    return {name: tensor + 1 for name, tensor in weights.tensors.items()}


@pytest.fixture
def load(tiny_model, tmp_path):
    def save_and_read(content, **options):
        torch.save(content, tmp_path / "best_model.tar", **options)
        return read_weights(tiny_model, str(tmp_path / "best_model.tar"))

    return save_and_read


def assert_same(weights, tensors):
    torch.testing.assert_close(weights.tensors, tensors, atol=0, rtol=0)


@pytest.mark.parametrize("nesting", [None, "state", "state_dict", "model", "teacher"])
@pytest.mark.parametrize("prefix", ["", "feature.", "module.", "backbone.", "module.backbone.", "_orig_mod."])
def test_each_nesting_and_prefix_gives_the_backbone(load, tensors, nesting, prefix):
    state = {prefix + name: tensor for name, tensor in tensors.items()} | {"head.weight": torch.ones(5, DIM)}
    extras = {"epoch": 3, "accuracy": np.float64(0.5), "args": argparse.Namespace(lr=0.1, out=Path("runs"))}
    extras["curve"] = np.arange(3.0)
    assert_same(load({nesting: state, **extras} if nesting else state), tensors)


def test_the_old_torch_format_and_half_precision_load(load, tensors):
    halved = {name: tensor.bfloat16() for name, tensor in tensors.items()}
    loaded = load(halved, _use_new_zipfile_serialization=False)
    assert_same(loaded, {name: tensor.float() for name, tensor in halved.items()})


def test_the_teacher_is_taken_but_other_pairs_are_ambiguous(load, weights, tensors):
    assert_same(load({"student": weights.tensors, "teacher": tensors}), tensors)
    with pytest.raises(InputError, match=r"several networks \(first, second\).*--network"):
        load({"first": weights.tensors, "second": tensors})


def test_any_missing_tensor_is_an_error(load, tensors):
    for missing in (name for name in tensors if not name.startswith(("blocks.0", "blocks.2"))):
        with pytest.raises(InputError, match="no ViT" if missing == "patch_embed.proj.weight" else missing):
            load({name: tensor for name, tensor in tensors.items() if name != missing})


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("blocks.3.norm1.weight", (DIM,)),
        ("reg_token", (1, 4, DIM)),
        ("register_tokens", (1, 4, DIM)),
        ("dist_token", (1, 1, DIM)),
        ("norm_pre.weight", (DIM,)),
        ("patch_embed.norm.weight", (DIM,)),
        ("patch_embed.proj.weight", (DIM, 3, 8, 8)),
        ("pos_embed", (1, 16, DIM)),
        ("pos_embed", (1, 18, DIM)),
        ("pos_embed", (17,)),
        ("blocks.1.mlp.fc1.bias", (7,)),
    ],
)
def test_another_architecture_is_refused_with_the_tensor(load, tensors, name, shape):
    with pytest.raises(InputError, match=name):
        load(tensors | {name: torch.ones(shape)})


def test_positions_stay_at_the_size_that_they_were_trained_for(load, tensors):
    tensors["pos_embed"] = torch.arange(37.0 * DIM).view(1, 37, DIM)
    loaded = load(tensors)
    assert loaded.build(24).net.pos_embed.equal(tensors["pos_embed"])
    assert loaded.build(SIZE).net.pos_embed.shape == (1, 17, DIM)


def test_pickled_code_is_not_run(load, tensors, tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return Path.touch, (tmp_path / "mark",)

    with pytest.raises(InputError, match="will not run"):
        load({"model": tensors, "extra": LeavesAMark()})
    assert not (tmp_path / "mark").exists()


class Config:
    """As Hydra leaves one: it has a parent, and would do something on being loaded."""

    def __init__(self):
        self.parent, self.lock = self, Decimal(1)

    def __setstate__(self, state):
        raise AssertionError("pickled code ran")


class Node(dict):
    """As yacs and Lightning leave one."""


class Packed(list):
    def __getstate__(self):
        return "a state", "of its own", "kind"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "extra",
    [
        Config(),
        Node(lr=Node(start=0.1)),
        Packed([1]),
        defaultdict(list, a=[1]),
        os.getcwd,
    ],
    ids=lambda extra: type(extra).__name__,
)
def test_pickled_objects_beside_the_weights_are_passed_over(load, tensors, extra, zipped):
    content = {"state_dict": tensors, "hyper_parameters": extra}
    if extra is os.getcwd:
        # torch takes no stand-in for anything of the operating system's.
        with pytest.raises(InputError, match=r"will not run \(\w+\.getcwd\)"):
            load(content, _use_new_zipfile_serialization=zipped)
    else:
        assert_same(load(content, _use_new_zipfile_serialization=zipped), tensors)


def test_an_object_that_holds_the_weights_is_named(load, tensors):
    assert_same(load(Node(model=Node(tensors))), tensors)
    with pytest.raises(InputError, match=r"pickled objects \(.*torch\.nn\.modules\.linear\.Linear"):
        load({"model": torch.nn.Linear(2, 2)})


@pytest.mark.parametrize("suffix", [".pth", ".safetensors", ".npz"])
@pytest.mark.parametrize("damage", ["half", "empty", "text"])
def test_a_damaged_file_is_named(tiny_model, weights, tmp_path, suffix, damage):
    path = tmp_path / f"weights{suffix}"
    savers = {".pth": lambda: torch.save(weights.tensors, path), ".safetensors": lambda: weights.save(path)}
    savers.get(suffix, lambda: np.savez(path, **weights.tensors))()
    half = path.read_bytes()[: path.stat().st_size // 2]
    path.write_bytes({"half": half, "empty": b"", "text": b"<html>Sign in</html>"}[damage])
    with pytest.raises(InputError, match=f"weights{suffix} is damaged"):
        read_weights(tiny_model, str(path))


def test_our_checkpoint_brings_its_architecture(weights, tmp_path):
    weights.save(tmp_path / "ours.safetensors")
    loaded = read_weights("not/consulted", str(tmp_path / "ours.safetensors"))
    assert (loaded.architecture, loaded.digest()) == (weights.architecture, weights.digest())


@pytest.mark.parametrize(
    ("change", "without", "cause"),
    [
        ({"format": FORMAT_VERSION + 1}, "", "newer cdfsl-bench"),
        ({"format": None}, "", "damaged"),
        ({}, "norm.bias", "norm.bias"),
    ],
)
def test_our_checkpoint_is_checked_too(tiny_model, weights, tensors, tmp_path, change, without, cause):
    header = {"format": 1, "architecture": weights.architecture.model_dump()} | change
    tensors.pop(without, None)
    safetensors.torch.save_file(tensors, tmp_path / "ours.safetensors", {METADATA_KEY: json.dumps(header)})
    with pytest.raises(InputError, match=cause):
        read_weights(tiny_model, str(tmp_path / "ours.safetensors"))


def test_a_backbone_is_named_by_content_and_notices_a_change(tiny_model, tensors, tmp_path, workdir):
    paths = [tmp_path / "a.pt", tmp_path / "b.safetensors"]
    torch.save({"model": tensors}, paths[0])
    safetensors.torch.save_file(tensors, paths[1])
    first, second = (resolve_backbone(tiny_model, str(path), SIZE, workdir) for path in paths)
    assert first.key == second.key != resolve_backbone(tiny_model, None, SIZE, workdir).key
    shutil.rmtree(workdir.cache.root)
    torch.save(tensors | {"norm.bias": torch.zeros(DIM)}, paths[0])
    with pytest.raises(InputError, match="has changed"):
        initial_weights(first, workdir)
    assert_same(initial_weights(second, workdir), tensors)


GOOGLE = Architecture.from_timm("vit_base_patch16_224").replace(
    arguments={"img_size": 16, "patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2}
)


def google_arrays(depth=2, patch=4, positions=17):
    """The names and shapes of Flax's ViT."""
    shapes = {"cls": (1, 1, 8), "embedding/kernel": (patch, patch, 3, 8), "embedding/bias": (8,)}
    shapes["Transformer/posembed_input/pos_embedding"] = (1, positions, 8)
    shapes |= {f"Transformer/encoder_norm/{part}": (8,) for part in ("scale", "bias")}
    for block in (f"Transformer/encoderblock_{index}" for index in range(depth)):
        shapes |= {f"{block}/LayerNorm_{n}/{part}": (8,) for n in (0, 2) for part in ("scale", "bias")}
        attention = "MultiHeadDotProductAttention_1"
        layers = {f"{attention}/{part}": ((8, 2, 4), (2, 4)) for part in ("query", "key", "value")}
        layers[f"{attention}/out"] = ((2, 4, 8), (8,))
        layers |= {"MlpBlock_3/Dense_0": ((8, 32), (32,)), "MlpBlock_3/Dense_1": ((32, 8), (8,))}
        for layer, (kernel, bias) in layers.items():
            shapes |= {f"{block}/{layer}/kernel": kernel, f"{block}/{layer}/bias": bias}
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("positions", [17, 37])
def test_googles_npz_loads(tmp_path, positions):
    arrays = google_arrays(positions=positions)
    np.savez(tmp_path / "ViT.npz", **arrays)
    loaded = import_checkpoint(tmp_path / "ViT.npz", GOOGLE).tensors
    value = arrays["Transformer/encoderblock_1/MultiHeadDotProductAttention_1/value/kernel"]
    np.testing.assert_array_equal(loaded["blocks.1.attn.qkv.weight"][16:], value.reshape(8, 8).T)
    np.testing.assert_array_equal(loaded["pos_embed"], arrays["Transformer/posembed_input/pos_embedding"])


@pytest.mark.parametrize("other", [{"depth": 1}, {"depth": 3}, {"patch": 8}, {"positions": 16}])
def test_another_models_npz_is_refused(tmp_path, other):
    np.savez(tmp_path / "ViT.npz", **google_arrays(**other))
    with pytest.raises(InputError, match="does not hold the weights of vit_base_patch16_224"):
        import_checkpoint(tmp_path / "ViT.npz", GOOGLE)

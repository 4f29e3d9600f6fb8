"""A ViT small enough to run in milliseconds, saved as transformers saves one."""

import json

import numpy as np
import safetensors.torch
import torch
from PIL import Image

# The only model that `make test` downloads.
DINOV2 = "facebook/dinov2-small"
DEPTH, DIM, HEADS, PATCH, SIZE = 3, 32, 4, 4, 16


def save_tiny_model(folder, depth=DEPTH):
    """Random weights, large enough that attention is far from uniform."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape, scale=0.2):
        return torch.randn(shape, generator=generator) * scale

    tensors = {
        "embeddings.cls_token": random(1, 1, DIM),
        "embeddings.position_embeddings": random(1, 1 + (SIZE // PATCH) ** 2, DIM, scale=1),
        "embeddings.patch_embeddings.projection.weight": random(DIM, 3, PATCH, PATCH),
        "embeddings.patch_embeddings.projection.bias": random(DIM),
        "layernorm.weight": 1 + random(DIM),
        "layernorm.bias": random(DIM),
    }
    linears = {f"attention.attention.{part}": (DIM, DIM) for part in ("query", "key", "value")}
    linears |= {"attention.output.dense": (DIM, DIM), "mlp.fc1": (4 * DIM, DIM), "mlp.fc2": (DIM, 4 * DIM)}
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        for name, shape in linears.items():
            tensors[f"{block}.{name}.weight"] = random(*shape)
            tensors[f"{block}.{name}.bias"] = random(shape[0])
        for number in (1, 2):
            tensors[f"{block}.norm{number}.weight"] = 1 + random(DIM)
            tensors[f"{block}.norm{number}.bias"] = random(DIM)
            tensors[f"{block}.layer_scale{number}.lambda1"] = 0.7 + random(DIM)
    config = {
        "model_type": "dinov2",
        "hidden_size": DIM,
        "num_hidden_layers": depth,
        "num_attention_heads": HEADS,
        "mlp_ratio": 4,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-6,
        "image_size": SIZE,
        "patch_size": PATCH,
    }
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    statistics = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    return folder


def save_random_weights(name, path):
    """A timm model as one of our checkpoints, with biases and BatchNorm statistics that are not the trivial ones."""
    from cdfsl_bench.weights.checkpoint import Architecture, Weights

    torch.manual_seed(0)
    weights = Weights.random(Architecture.from_timm(name))
    for tensor in weights.tensors.values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += 0.2 * torch.rand_like(tensor)
    weights.save(path)
    return path


def write_images(folder, seed, splits, count=24):
    """A class for each of `splits`, of noisy copies of one look."""
    random = np.random.default_rng(seed)
    for index, split in enumerate(splits):
        (place := folder / split / f"class-{index}").mkdir(parents=True)
        look = random.uniform(100, 150, (4, 4, 3))
        for number in range(count):
            pixels = (look + random.normal(0, 40, look.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((16, 16)).save(place / f"{number}.png")
    return str(folder)

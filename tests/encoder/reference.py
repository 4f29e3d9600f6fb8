"""The method written out plainly in float64, one image and one head at a time, on transformers' tensor names."""

import numpy as np
import safetensors.numpy
from scipy.special import erf, softmax

from tests.tiny import DEPTH, DIM, HEADS, PATCH, SIZE

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def random_pixels(count, size=SIZE, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), dtype=np.uint8)


def plain_rollout(maps, fusion, ratio, prefix_tokens=1):
    """maps: (blocks, heads, tokens, tokens)"""
    product = identity = np.eye(maps.shape[-1])
    for heads in maps:
        fused = getattr(np, fusion)(heads, axis=0)
        discarded = fused < np.quantile(fused, ratio)
        discarded[:, 0] = False
        step = np.where(discarded, 0, fused) + identity
        product = step / step.sum(axis=1, keepdims=True) @ product
    row = product[0, prefix_tokens:]
    return row / row.sum() if row.any() else np.full(len(row), 1 / len(row))


class Reference:
    def __init__(self, folder):
        saved = safetensors.numpy.load_file(f"{folder}/model.safetensors")
        self.tensors = {name: tensor.astype(np.float64) for name, tensor in saved.items()}

    def linear(self, name, tokens):
        return tokens @ self.tensors[f"{name}.weight"].T + self.tensors[f"{name}.bias"]

    def norm(self, name, tokens):
        centred = tokens - tokens.mean(axis=1, keepdims=True)
        unit = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-6)
        return unit * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def embed(self, image):
        image = ((image / 255 - MEAN) / STD).transpose(2, 0, 1)
        name = "embeddings.patch_embeddings.projection"
        patches = [
            (self.tensors[f"{name}.weight"] * image[:, top : top + PATCH, left : left + PATCH]).sum((1, 2, 3))
            + self.tensors[f"{name}.bias"]
            for top in range(0, SIZE, PATCH)
            for left in range(0, SIZE, PATCH)
        ]
        tokens = np.vstack([self.tensors["embeddings.cls_token"][0], *patches])
        return tokens + self.tensors["embeddings.position_embeddings"][0]

    def block(self, index, tokens, tau, mask):
        """`tau` is one number, or one for each head."""
        name = f"encoder.layer.{index}"
        normed = self.norm(f"{name}.norm1", tokens)
        parts = [
            np.split(self.linear(f"{name}.attention.attention.{part}", normed), HEADS, axis=1)
            for part in ("query", "key", "value")
        ]
        maps, mixed = [], []
        for query, key, value, factor in zip(*parts, np.broadcast_to(tau, HEADS), strict=True):
            logits = factor * query @ key.T / np.sqrt(DIM / HEADS)
            if mask == "renormalize":
                logits[:, 0] = -np.inf
            weights = softmax(logits, axis=1)
            if mask == "zero":
                weights[:, 0] = 0
            maps.append(weights)
            mixed.append(weights @ value)
        attended = self.linear(f"{name}.attention.output.dense", np.hstack(mixed))
        tokens = tokens + self.tensors[f"{name}.layer_scale1.lambda1"] * attended
        hidden = self.linear(f"{name}.mlp.fc1", self.norm(f"{name}.norm2", tokens))
        hidden = self.linear(f"{name}.mlp.fc2", hidden * (1 + erf(hidden / np.sqrt(2))) / 2)
        return tokens + self.tensors[f"{name}.layer_scale2.lambda1"] * hidden, maps

    def feature(self, image, taus, mask_from=DEPTH, mask=None, weight=0, ratio=0, fusion="mean"):
        tokens, maps = self.embed(image), []
        for index, tau in enumerate(taus):
            tokens, heads = self.block(index, tokens, tau, mask if index >= mask_from else None)
            maps.append(heads)
        tokens = self.norm("layernorm", tokens)
        return (1 - weight) * tokens[0] + weight * plain_rollout(np.array(maps), fusion, ratio) @ tokens[1:]

    def features(self, pixels, *settings, **named):
        return np.stack([self.feature(image, *settings, **named) for image in pixels])

"""Pools without files, and features with a known structure."""

import numpy as np
import torch
from PIL import Image

from cdfsl_bench.data import ImageSet
from cdfsl_bench.heads import HEADS

IMAGE_HEADS = [name for name, head in HEADS.items() if not head.names_only]


def make_pool(counts, groups=None):
    labels = np.repeat(np.arange(len(counts)), counts)
    names = np.array([f"{index:032x}" for index in range(len(labels))])
    return ImageSet(
        name="pool",
        layout="folders",
        fingerprint="0",
        classes=tuple(f"class{label}" for label in range(len(counts))),
        labels=labels,
        digests=names,
        groups=np.arange(len(labels)) if groups is None else np.asarray(groups),
        splits=np.full(len(labels), ""),
        paths=names,
    )


def make_features(labels, dim=32, signal=0.5, offset=1.0, seed=0):
    """Gaussian classes around a shared offset, as a backbone's features have."""
    generator = np.random.default_rng(seed)
    centres = signal * generator.normal(size=(labels.max() + 1, dim)) + offset
    return torch.tensor(centres[labels] + generator.normal(size=(len(labels), dim)), dtype=torch.float32)


def save_tinted(folder, counts, tint=40, seed=0):
    """A folder for each named class, of noise with the class's own colour cast."""
    generator = np.random.default_rng(seed)
    for label, (name, count) in enumerate(counts.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        colour = 128 + tint * np.cos(2 * np.pi * (label / len(counts) + np.arange(3) / 3))
        for index in range(count):
            pixels = colour + generator.normal(0, 10, 3) + generator.normal(0, 20, (20, 24, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{index}.png")
    return folder

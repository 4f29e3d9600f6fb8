"""Classifying by the classes' names, alone or beside a head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import safetensors.torch
from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.name_files import names_file
from cdfsl_bench.records.method import Method


@dataclass(frozen=True, eq=False)
class TextClassifier:
    """All that is left of a text tower once it has read the names.

    projection: (dim, width); classes: (..., classes, width), as long as the model's logit scale; bias: ()
    """

    projection: Tensor
    classes: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """(..., images, dim) `last` features to (..., images, classes) logits."""
        projection, classes, bias = (each.to(features) for each in self.tensors().values())
        return normalize(features @ projection, dim=-1) @ classes.mT + bias

    def tensors(self) -> dict[str, Tensor]:
        return vars(self)

    def of_classes(self, labels: Sequence[int] | Tensor) -> Self:
        return replace(self, classes=self.classes[labels])


def text_classifier(method: Method, images: ImageSet, workdir: Workdir) -> TextClassifier:
    """For these images' classes, in their order."""
    whole = TextClassifier(**safetensors.torch.load_file(names_file(method.backbone, images, workdir)))
    rows = {label: row for row, label in enumerate(images.prompts.names)}
    return whole.of_classes([rows[label] for label in images.classes])


def factors(own: Tensor, text: Tensor, weight: float, shots: float) -> tuple[Tensor, Tensor, Tensor]:
    """How to add two kinds of logits without validation images: own * a + (text - liking) * b.

    own, text: (..., supports, ways) logits; returns: a and b, (..., 1, 1), and liking, (..., 1, ways)

    A model likes some names for any image, which their mean over the supports removes. Each kind is then divided by
    its deviation there. GDA (Wang et al., 2024) chooses the weight on validation images; ours fades with the shots.
    """
    liking = text.mean(dim=-2, keepdim=True)
    return (
        _inverse_deviation(own),
        weight * 0.5 / math.sqrt(shots) * _inverse_deviation(text - liking),
        liking,
    )


def with_names(own: Tensor, text: Tensor, weight: float, shots: int) -> Tensor:
    """own, text: (episodes, supports + queries, ways); returns: (episodes, queries, ways)"""
    supports = own.shape[-1] * shots
    a, b, liking = factors(own[:, :supports], text[:, :supports], weight, shots)
    return (text[:, supports:] - liking).mul_(b).addcmul_(own[:, supports:], a)


def _inverse_deviation(logits: Tensor) -> Tensor:
    """Logits that never differ count for nothing."""
    deviation = (logits - logits.mean(dim=-1, keepdim=True)).std(dim=(-2, -1), keepdim=True)
    return deviation.reciprocal().where(deviation > 1e-12, 0)

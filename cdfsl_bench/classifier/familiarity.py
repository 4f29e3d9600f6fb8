"""Whether an image is like the labelled ones at all, judged from those alone.

In each view of an image, its leverage says how far it lies from what the labelled images span: a Mahalanobis
distance with a ridge. Views from low and high blocks each count the same, since a satellite photo differs from
everyday ones in its texture, and a leaf from other leaves in its meaning.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.records.features import WITH_MEANS
from cdfsl_bench.records.method import Method

# Of an image's mean squared distance from the centre.
RIDGE = 0.05
# The share of images like the labelled ones that should pass.
FAMILIAR_SHARE = 0.975


@dataclass(frozen=True, eq=False)
class Familiarity:
    """For each view, a centre (dim,) and a whitener (dim, dim). `weights` (views,) join their log leverages."""

    centres: Sequence[Tensor]
    whiteners: Sequence[Tensor]
    weights: Tensor
    threshold: Tensor

    def unfamiliar(self, views: Sequence[Tensor]) -> Tensor:
        """views: (images, dim) each; returns: (images,) bool"""
        leverages = [
            ((normalize(view.cpu()) - centre) @ whitener).square().sum(dim=1)
            for view, centre, whitener in zip(views, self.centres, self.whiteners, strict=True)
        ]
        return (self.weights * torch.stack(leverages, dim=1).log1p()).sum(dim=1) > self.threshold

    def tensors(self) -> dict[str, Tensor]:
        named = {"weights": self.weights, "threshold": self.threshold}
        for view, (centre, whitener) in enumerate(zip(self.centres, self.whiteners, strict=True)):
            named |= {f"centre.{view}": centre, f"whitener.{view}": whitener}
        return named

    @classmethod
    def from_tensors(cls, named: dict[str, Tensor]) -> Self:
        views = range(len(named["weights"]))
        centres, whiteners = ([named[f"{kind}.{view}"] for view in views] for kind in ("centre", "whitener"))
        return cls(centres, whiteners, named["weights"], named["threshold"])


def views_of(method: Method) -> list[Method]:
    """One for each part of `multi-block+mean`, whichever feature classifies. The same pass gives them."""
    plain = Method(backbone=method.backbone, precision=method.precision, training=method.training)
    plain = plain.replace(adjustment=method.adjustment)
    if not method.backbone.depth:
        return [plain]
    parts = plain.replace(features=WITH_MEANS).parts
    return [plain.replace(features={part.kind: [part.block]}) for part in parts]


def fit_familiarity(views: Sequence[Tensor], groups: np.ndarray) -> Familiarity:
    """The threshold comes from how far each labelled image lies from all those outside its group."""
    centres, whiteners, held_out = [], [], []
    for view in views:
        points = normalize(view.cpu().double())
        centre = points.mean(dim=0)
        points = points - centre
        scatter = points.T @ points
        ridge = (RIDGE * scatter.trace() / len(points)).clamp_min(1e-10)
        whitener = torch.linalg.cholesky(scatter + ridge * torch.eye(len(scatter))).inverse().T
        centres.append(centre.float())
        whiteners.append(whitener.float().contiguous())
        held_out.append(_held_out_leverage(points @ whitener, groups).log1p())
    distances = torch.stack(held_out)
    weights = 1 / distances.std(dim=1).clamp_min(1e-3)
    scores, count = weights @ distances, max(len(np.unique(groups)), 2)
    # A handful of images have no 97.5th percentile, so Student's bound for one more image stands beside it.
    bound = scores.mean() + stdtrit(count - 1, FAMILIAR_SHARE) * (1 + 1 / count) ** 0.5 * scores.std()
    threshold = torch.maximum(scores.quantile(FAMILIAR_SHARE), bound)
    return Familiarity(centres, whiteners, weights.float(), threshold.float())


def _held_out_leverage(whitened: Tensor, groups: np.ndarray) -> Tensor:
    """Without refitting: with H a group's block of the hat matrix, it is the diagonal of (I - H)^-1 - I."""
    leverage, order = whitened.new_empty(len(groups)), np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    for size in np.unique(sizes).tolist():
        members = torch.from_numpy(order[sizes == size].reshape(-1, size))
        # The centre was fitted too, which is the share that each image has in it.
        hat = whitened[members] @ whitened[members].mT + 1 / (len(groups) + RIDGE)
        leverage[members] = (torch.eye(size) - hat).inverse().diagonal(dim1=1, dim2=2) - 1
    return leverage - 1 / len(groups)

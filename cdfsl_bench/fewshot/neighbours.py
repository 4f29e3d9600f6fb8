"""A metric from unlabelled images. An image's nearest neighbours are mostly of its class, so they stand in for labels.

It takes two views of an image, its `last` feature and a wider one, and places each image on its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from cdfsl_bench.fewshot.metric import SHRINKAGE, principal_axes, standardiser

NEIGHBOURS = 5
# Of each view, so that neither a file nor a search for neighbours grows with the feature's width.
AXES = 256
# The first round finds neighbours in each view, and the second under the first one's metric.
ROUNDS = 2
# How far an image moves towards its nearest unlabelled ones, and how far those have moved towards their own.
PULL, SMOOTHING = 0.4, 0.5
# A larger pool is sampled. It bounds the time, the memory and the size of a classifier's file.
MOST_IMAGES = 5000
_ROWS = 1024


@dataclass(frozen=True, eq=False)
class NeighbourMetric:
    """For each view, a centre (dim,) and a map (dim, axes). `anchors` and `smoothed` have a row for each pool image."""

    centres: Sequence[Tensor]
    maps: Sequence[Tensor]
    anchors: Tensor
    smoothed: Tensor

    def __call__(self, *views: Tensor) -> Tensor:
        device = views[0].device
        points = _joined(
            [
                (normalize(view) - centre.to(device)) @ matrix.to(device)
                for view, centre, matrix in zip(views, self.centres, self.maps, strict=True)
            ]
        )
        anchors, smoothed = self.anchors.to(device), self.smoothed.to(device)
        nearest = (points @ anchors.T).topk(min(NEIGHBOURS, len(anchors))).indices
        return normalize(points.lerp(smoothed[nearest].mean(dim=1), PULL))

    def tensors(self) -> dict[str, Tensor]:
        named = {"anchors": self.anchors, "smoothed": self.smoothed}
        for view, (centre, matrix) in enumerate(zip(self.centres, self.maps, strict=True)):
            named |= {f"centre.{view}": centre, f"map.{view}": matrix}
        return named

    @classmethod
    def from_tensors(cls, named: dict[str, Tensor]) -> Self:
        views = range(sum(name.startswith("map.") for name in named))
        centres, maps = ([named[f"{kind}.{view}"] for view in views] for kind in ("centre", "map"))
        return cls(centres, maps, named["anchors"], named["smoothed"])


def sample_of(digests: np.ndarray) -> np.ndarray:
    """At most `MOST_IMAGES` indices, in the order of the images' content, which says nothing of their classes."""
    return np.argsort(digests, kind="stable")[:MOST_IMAGES]


def fit_neighbours(views: Sequence[Tensor], groups: np.ndarray) -> NeighbourMetric:
    """views: (images, dim) each. Images of one group are no neighbours: they would teach only what copies share."""
    centres, projections, reduced = [], [], []
    for view in views:
        view = normalize(view.cpu())
        centre, scale = standardiser(view)
        variances, axes = principal_axes((view - centre) * scale)
        # An axis along which nothing varies points wherever rounding left it.
        kept = max(1, min(AXES, int((variances > 1e-6 * variances[-1]).sum())))
        centres.append(centre)
        projections.append(scale[:, None] * axes[-kept:].T)
        reduced.append((view - centre) @ projections[-1])
    neighbours = [_nearest_others(normalize(points), groups) for points in reduced]
    for _ in range(ROUNDS):
        whiteners = [_whitener(*pair) for pair in zip(reduced, neighbours, strict=True)]
        anchors = _joined([points @ whitener for points, whitener in zip(reduced, whiteners, strict=True)])
        neighbours = [_nearest_others(anchors, groups)] * len(views)
    smoothed = anchors.lerp(embedding_bag(neighbours[0], anchors), SMOOTHING)
    maps = [projection @ whitener for projection, whitener in zip(projections, whiteners, strict=True)]
    return NeighbourMetric(centres, maps, anchors, smoothed)


def _joined(views: Sequence[Tensor]) -> Tensor:
    return normalize(torch.cat([normalize(view) for view in views], dim=1))


def _nearest_others(points: Tensor, groups: np.ndarray) -> Tensor:
    """(images, neighbours). Where other groups have too few images, an image stands in for the missing ones."""
    owners, found = torch.from_numpy(groups), []
    for rows in torch.arange(len(points)).split(_ROWS):
        likeness = (points[rows] @ points.T).masked_fill_(owners[rows, None] == owners, -torch.inf)
        best = likeness.topk(min(NEIGHBOURS, len(points)))
        found.append(torch.where(best.values.isfinite(), best.indices, rows[:, None]))
    return torch.cat(found)


def _whitener(points: Tensor, neighbours: Tensor) -> Tensor:
    """(S + shrinkage * trace(S) * I)^(-1/2) up to a factor, with S the scatter about each image's neighbours."""
    residuals = (points - embedding_bag(neighbours, points)).double()
    variances, axes = torch.linalg.eigh(residuals.T @ residuals)
    ridge = (SHRINKAGE * variances.sum()).clamp_min(1e-12)
    return (axes * (ridge / (variances.clamp_min(0) + ridge)).sqrt()).float()

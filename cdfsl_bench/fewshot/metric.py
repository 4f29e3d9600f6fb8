"""A metric from labelled images, in closed form: it shrinks the directions in which one class varies."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

SHRINKAGE = 0.005


@dataclass(frozen=True, eq=False)
class Whitening:
    """x to the unit vector along (S + shrinkage * trace(S) * I)^(-1/2) ((x - centre) * scale).

    S is the covariance within classes, and `directions`, (rank, dim), its eigenvectors. Each loses the share `cuts`.
    """

    centre: Tensor
    scale: Tensor
    directions: Tensor
    cuts: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        centre, scale, directions, cuts = (each.to(features.device) for each in vars(self).values())
        points = (features - centre) * scale
        return normalize(points - (points @ directions.T * cuts) @ directions, dim=-1)


def fit_whitening(features: Tensor, labels: Tensor) -> Whitening:
    """features: (images, dim); labels: (images,) from 0"""
    features, labels = features.cpu(), labels.cpu()
    centre, scale = features.mean(dim=0), torch.ones(features.shape[1])
    points = (features - centre) * scale
    means = (
        points.new_zeros(int(labels.max()) + 1, points.shape[1]).index_add_(0, labels, points)
        / labels.bincount()[:, None]
    )
    _, singular, directions = torch.linalg.svd(points - means[labels], full_matrices=False)
    variances = singular.square()
    ridge = (SHRINKAGE * variances.sum()).clamp_min(1e-30)
    return Whitening(centre, scale, directions.contiguous(), 1 - (ridge / (variances + ridge)).sqrt())

"""A metric from labelled images, in closed form: it shrinks the directions in which one class varies."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

SHRINKAGE = 0.003
# Each channel is divided by its deviation plus this share of the mean one, so one that never varies stays small.
FLOOR = 0.1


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
    centre, deviations = features.mean(dim=0), features.std(dim=0)
    scale = 1 / (deviations + FLOOR * deviations.mean()).clamp_min(1e-12)
    points = (features - centre) * scale
    means = (
        points.new_zeros(int(labels.max()) + 1, points.shape[1]).index_add_(0, labels, points)
        / labels.bincount()[:, None]
    )
    residuals = points - means[labels]
    # From the smaller of the two products, which takes a fraction of an SVD's time.
    few = len(residuals) <= residuals.shape[1]
    variances, vectors = torch.linalg.eigh(
        (residuals @ residuals.T if few else residuals.T @ residuals).double()
    )
    ridge = SHRINKAGE * variances.sum()
    # A direction with far less variance than the ridge would lose next to nothing.
    kept = variances > 1e-4 * ridge.clamp_min(1e-12)
    variances, vectors = variances[kept], vectors[:, kept].T.float()
    directions = normalize(vectors @ residuals, dim=1) if few else vectors.contiguous()
    return Whitening(centre, scale, directions, (1 - (ridge / (variances + ridge)).sqrt()).float())

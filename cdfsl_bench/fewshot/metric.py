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

    def tensors(self) -> dict[str, Tensor]:
        return vars(self)

    def __call__(self, features: Tensor) -> Tensor:
        centre, scale, directions, cuts = (each.to(features.device) for each in vars(self).values())
        points = (features - centre) * scale
        return normalize(points - (points @ directions.T * cuts) @ directions, dim=-1)


def fit_whitening(features: Tensor, labels: Tensor) -> Whitening:
    """features: (images, dim); labels: (images,) from 0"""
    features, labels = features.cpu(), labels.cpu()
    centre, scale = standardiser(features)
    points = (features - centre) * scale
    means = (
        points.new_zeros(int(labels.max()) + 1, points.shape[1]).index_add_(0, labels, points)
        / labels.bincount()[:, None]
    )
    variances, directions = principal_axes(points - means[labels])
    ridge = SHRINKAGE * variances.sum()
    # A direction with far less variance than the ridge would lose next to nothing.
    kept = variances > 1e-4 * ridge.clamp_min(1e-12)
    cuts = 1 - (ridge / (variances[kept] + ridge)).sqrt()
    return Whitening(centre, scale, directions[kept], cuts.float())


def standardiser(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean, and what to multiply it by."""
    deviations = features.std(dim=0)
    return features.mean(dim=0), 1 / (deviations + FLOOR * deviations.mean()).clamp_min(1e-12)


def principal_axes(points: Tensor) -> tuple[Tensor, Tensor]:
    """The sum of squares along each axis, smallest first, and the axes as rows.

    They come from the smaller of the two products, which takes a fraction of an SVD's time.
    """
    few = len(points) <= points.shape[1]
    variances, vectors = torch.linalg.eigh((points @ points.T if few else points.T @ points).double())
    vectors = vectors.T.float()
    return variances, normalize(vectors @ points, dim=1) if few else vectors.contiguous()

"""Linear discriminant analysis with shrinkage: distances shrink along the directions in which a class varies.

With R the n supports less their class means, the covariance is R'R + s I, where s = shrinkage * trace(R'R) / n.
Logits are scaled by 2 s, so that with one shot, where R is 0, they are the prototype head's.
"""

from __future__ import annotations

from cdfsl_bench.heads.head import TEXT_WEIGHT, Head, Setting, torch
from cdfsl_bench.heads.linear import Linear

# Of the supports' whole spread: a floor that rounding in fp32 cannot reach.
FLOOR = 1e-5


def fit_lda(points: torch.Tensor, members: torch.Tensor, shrinkage: float) -> Linear:
    """By the smaller of two systems: as many unknowns as supports, or as channels."""
    centre = points.mean(dim=-2)
    points = points - centre[..., None, :]
    count, dim = points.shape[-2:]
    if count <= dim:
        shares, bias = lda_by_gram(points @ points.mT, members, shrinkage)
        return Linear(shares @ points, bias, centre)
    means = members @ points
    residuals = points - means[..., members.argmax(dim=0), :]
    scatter = residuals.mT @ residuals
    ridge = _ridge(_trace(scatter), points.square().sum(dim=(-2, -1)), count, shrinkage)
    weight = 2 * ridge * _solve(scatter, ridge, means.mT).mT
    return Linear(weight, -(weight * means).sum(dim=-1) / 2, centre)


def lda_by_gram(
    gram: torch.Tensor, members: torch.Tensor, shrinkage: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each class's weight vector as a sum of the supports, and its bias, by Woodbury's identity.

    gram: (..., supports, supports) inner products; returns: (..., ways, supports) and (..., ways)
    """
    count, labels = members.shape[1], members.argmax(dim=0)
    with_means = gram @ members.mT
    residual_rows = gram - with_means.mT[..., labels, :]
    residual_with_means = residual_rows @ members.mT
    residual_gram = residual_rows - residual_with_means[..., labels]
    ridge = _ridge(_trace(residual_gram), _trace(gram), count, shrinkage)
    # The solution sums to zero within each class, so it weighs the supports as it does their residuals.
    solution = _solve(residual_gram, ridge, residual_with_means).mT
    shares = 2 * (members - solution + (solution @ members.mT)[..., labels])
    return shares, -(shares * with_means.mT).sum(dim=-1) / 2


def _trace(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.diagonal(dim1=-2, dim2=-1).sum(dim=-1)


def _ridge(within: torch.Tensor, whole: torch.Tensor, count: int, shrinkage: float) -> torch.Tensor:
    return (torch.maximum(shrinkage * within, FLOOR * whole) / count).clamp_min(1e-20)[..., None, None]


def _solve(matrix: torch.Tensor, ridge: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_ex(matrix + ridge * identity, right).result


HEAD = Head(
    "lda",
    fit_lda,
    options={"shrinkage": Setting(0.3, 0, 1000), TEXT_WEIGHT: Setting(0.0, 0, 1000)},
    shrinks=True,
    any_basis=True,
)

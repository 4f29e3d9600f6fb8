"""Logistic regression on L2-normalised features: scikit-learn's objective, with `c` for its C.

The softmax's curvature never exceeds 1/2 (Böhning, 1992). With that bound in place of the Hessian,
each Newton step is the same ridge regression, so one small inverse serves them all.
"""

from __future__ import annotations

import math

from cdfsl_bench.heads.head import Head, Setting, torch, unit
from cdfsl_bench.heads.linear import Linear

CURVATURE = 0.5


def logistic(support: torch.Tensor, query: torch.Tensor, c: float) -> torch.Tensor:
    _, ways, shots, dim = support.shape
    count = ways * shots
    # For two classes scikit-learn fits one weight vector, which is two opposite ones at twice the penalty.
    penalty = (2 if ways == 2 else 1) / c
    points = unit(support.flatten(1, 2))
    centre = points.mean(dim=1, keepdim=True)
    points = points - centre  # The intercept has no penalty, so it absorbs the shift.
    # From a response to the weights that ridge regression gives it, by the smaller of two inverses.
    if count <= dim:
        to_weights = _inverse(points @ points.mT, penalty) @ points
        ridge = to_weights @ points.mT
    else:
        to_weights, ridge = points @ _inverse(points.mT @ points, penalty), None
    truth = torch.eye(ways, dtype=points.dtype, device=points.device).repeat_interleave(shots, dim=1)

    # The bound is loose where there are many classes, or enough shots to be sure. Momentum makes up for it.
    slack = math.sqrt(max(ways / 2, 1 + c * count / 5))
    momentum = (slack - 1) / (slack + 1)
    logits = previous = points.new_zeros(len(points), ways, count)
    for _ in range(math.ceil(8 * slack)):
        ahead = logits.lerp(previous, -momentum)
        response = (truth - ahead.softmax(dim=1)).add_(ahead, alpha=CURVATURE)
        fitted = response @ to_weights @ points.mT if ridge is None else response @ ridge
        previous, logits = logits, fitted.add_(response.mean(dim=2, keepdim=True), alpha=1 / CURVATURE)

    weights = response @ to_weights
    intercept = response.mean(dim=2)[:, None] / CURVATURE - centre @ weights.mT
    return query @ weights.mT / query.norm(dim=-1, keepdim=True).clamp_min(1e-12) + intercept


def _inverse(products: torch.Tensor, penalty: float) -> torch.Tensor:
    identity = torch.eye(products.shape[-1], dtype=products.dtype, device=products.device)
    return torch.linalg.inv_ex(CURVATURE * products + penalty * identity).inverse


def fit_logistic(points: torch.Tensor, members: torch.Tensor, c: float) -> Linear:
    """One set, with classes of any size. Every class counts the same."""
    from sklearn.linear_model import LogisticRegression

    weight, bias = points.new_zeros(len(members), points.shape[1]), points.new_zeros(len(members))
    if len(members) > 1:
        model = LogisticRegression(C=c, class_weight="balanced", tol=1e-6, max_iter=1000)
        model.fit(unit(points).numpy(), members.argmax(dim=0).numpy())
        fitted = slice(-len(model.coef_), None)
        weight[fitted], bias[fitted] = torch.from_numpy(model.coef_), torch.from_numpy(model.intercept_)
    return Linear(weight, bias)


HEAD = Head(
    "logistic", fit_logistic, logistic, options={"c": Setting(1.0, 0.001, 100)}, unit=True, any_basis=True
)

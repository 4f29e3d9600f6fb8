"""Logistic regression on L2-normalised features: scikit-learn's objective at C = 1.

The softmax's curvature never exceeds 1/2 (Böhning, 1992). With that bound in place of the Hessian,
each Newton step is the same ridge regression, so one small inverse serves them all.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.linear import Linear

CURVATURE = 0.5


def logistic(support: Tensor, query: Tensor) -> Tensor:
    _, ways, shots, _ = support.shape
    count = ways * shots
    # For two classes scikit-learn fits one weight vector, which is two opposite ones at twice the penalty.
    penalty = 2 if ways == 2 else 1
    points = normalize(support.flatten(1, 2), dim=-1)
    centre = points.mean(dim=1, keepdim=True)
    points = points - centre  # The intercept has no penalty, so it absorbs the shift.
    gram = points @ points.mT
    identity = torch.eye(count, dtype=gram.dtype, device=gram.device)
    inverse = torch.linalg.inv_ex(CURVATURE * gram + penalty * identity).inverse
    ridge = gram @ inverse + 1 / (CURVATURE * count)
    truth = identity[:ways, :ways].repeat_interleave(shots, dim=1)

    # The bound is loose where there are many classes, or enough shots to be sure. Momentum makes up for it.
    slack = math.sqrt(max(ways / 2, 1 + count / 5))
    momentum = (slack - 1) / (slack + 1)
    logits = previous = gram.new_zeros(len(gram), ways, count)
    for _ in range(math.ceil(8 * slack)):
        ahead = logits.lerp(previous, -momentum)
        response = (truth - ahead.softmax(dim=1)).add_(ahead, alpha=CURVATURE)
        previous, logits = logits, response @ ridge

    weights = response @ inverse @ points
    intercept = response.mean(dim=2)[:, None] / CURVATURE - centre @ weights.mT
    return query @ weights.mT / query.norm(dim=-1, keepdim=True).clamp_min(1e-12) + intercept


def fit_logistic(points: Tensor, members: Tensor) -> Linear:
    """One set of any size, for which the inverse above would be too large. Every class counts the same."""
    from sklearn.linear_model import LogisticRegression

    weight, bias = points.new_zeros(len(members), points.shape[1]), points.new_zeros(len(members))
    if len(members) > 1:
        model = LogisticRegression(class_weight="balanced", tol=1e-6, max_iter=1000)
        model.fit(normalize(points, dim=-1).numpy(), members.argmax(dim=0).numpy())
        fitted = slice(-len(model.coef_), None)
        weight[fitted], bias[fitted] = torch.from_numpy(model.coef_), torch.from_numpy(model.intercept_)
    return Linear(weight, bias, unit=True)

"""TIM (Boudiaf et al., 2020): turn the class directions until queries are sure and classes evenly used.

The loss is the supports' cross-entropy, minus the entropy of the mean query prediction, plus half the
queries' mean entropy. Its gradient and Adam are written out, as autograd would cost more than they do.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

SCALE = 10
STEPS = 50
RATE, BETA_1, BETA_2, EPSILON = 1e-3, 0.9, 0.999, 1e-8
CONDITIONAL_WEIGHT = 0.5
# Every feature is read twice a step, so a CPU takes only as many episodes at once as stay in its cache.
CPU_CELLS = 1 << 19


def tim(support: Tensor, query: Tensor) -> Tensor:
    size = max(1, CPU_CELLS // query[0].numel()) if query.is_cpu else len(query)
    return torch.cat(list(map(_fit, support.split(size), query.split(size))))


def _fit(support: Tensor, query: Tensor) -> Tensor:
    _, ways, shots, _ = support.shape
    count = ways * shots
    points = normalize(torch.cat([support.flatten(1, 2), query], dim=1), dim=-1)
    truth = torch.eye(ways, dtype=points.dtype, device=points.device).repeat_interleave(shots, dim=1)
    weights = points[:, :count].unflatten(1, (ways, shots)).mean(dim=2)
    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    for step in range(1, STEPS + 1):
        length = weights.norm(dim=-1, keepdim=True).clamp_min(1e-12)
        logits = weights @ points.mT * (SCALE / length)
        slope = _loss_slope(logits, truth)
        # A logit does not change with its weight vector's length, so that part of the gradient goes.
        radial = (slope * logits).sum(dim=2, keepdim=True) / length.square()
        gradient = ((slope * (SCALE / length)) @ points).addcmul_(weights, radial, value=-1)
        mean.lerp_(gradient, 1 - BETA_1)
        square.lerp_(gradient.square_(), 1 - BETA_2)
        unbias = (1 - BETA_2**step) ** 0.5
        spread = square.sqrt().add_(EPSILON * unbias)
        weights.addcdiv_(mean, spread, value=-RATE * unbias / (1 - BETA_1**step))
    return SCALE * points[:, count:] @ normalize(weights, dim=-1).mT


def _loss_slope(logits: Tensor, truth: Tensor) -> Tensor:
    """The loss's gradient by the logits, (episodes, ways, supports + queries). truth: (ways, supports)"""
    count = truth.shape[1]
    shares = logits.softmax(dim=1)
    query = shares[..., count:]
    # Logits stand in for log-probabilities: the two differ by a constant that the next line removes.
    pull = query.mean(dim=2, keepdim=True).log() - CONDITIONAL_WEIGHT * logits[..., count:]
    pull -= (query * pull).sum(dim=1, keepdim=True)
    return torch.cat([(shares[..., :count] - truth) / count, query * pull / query.shape[2]], dim=2)

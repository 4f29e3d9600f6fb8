"""TIM (Boudiaf et al., 2020): turn the class directions until queries are sure and classes evenly used.

The loss is the supports' cross-entropy, minus the entropy of the mean query prediction, plus half the
queries' mean entropy. Its gradient and Adam are written out, as autograd would cost more than they do.
"""

from __future__ import annotations

from cdfsl_bench.heads.head import Head, Setting, torch, unit

SCALE = 10
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
CONDITIONAL_WEIGHT = 0.5
# Every feature is read twice a step, so a CPU takes only as many episodes at once as stay in its cache.
CPU_CELLS = 1 << 19


def tim(support: torch.Tensor, query: torch.Tensor, steps: int, lr: float) -> torch.Tensor:
    size = max(1, CPU_CELLS // query[0].numel()) if query.is_cpu else len(query)
    parts = zip(support.split(size), query.split(size), strict=True)
    return torch.cat([_fit(*part, steps, lr) for part in parts])


def _fit(support: torch.Tensor, query: torch.Tensor, steps: int, lr: float) -> torch.Tensor:
    _, ways, shots, _ = support.shape
    count = ways * shots
    points = unit(torch.cat([support.flatten(1, 2), query], dim=1))
    truth = torch.eye(ways, dtype=points.dtype, device=points.device).repeat_interleave(shots, dim=1)
    weights = points[:, :count].unflatten(1, (ways, shots)).mean(dim=2)
    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    for step in range(1, steps + 1):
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
        weights.addcdiv_(mean, spread, value=-lr * unbias / (1 - BETA_1**step))
    return SCALE * points[:, count:] @ unit(weights).mT


def _loss_slope(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """The loss's gradient by the logits, (episodes, ways, supports + queries). truth: (ways, supports)"""
    count = truth.shape[1]
    shares = logits.softmax(dim=1)
    query = shares[..., count:]
    # Logits stand in for log-probabilities: the two differ by a constant that the next line removes.
    pull = query.mean(dim=2, keepdim=True).log() - CONDITIONAL_WEIGHT * logits[..., count:]
    pull -= (query * pull).sum(dim=1, keepdim=True)
    return torch.cat([(shares[..., :count] - truth) / count, query * pull / query.shape[2]], dim=2)


# Adam sizes each channel's step by itself, so the basis matters.
HEAD = Head(
    "tim", logits=tim, options={"steps": Setting(50, 0, 10_000), "lr": Setting(1e-3, 0, 1)}, transductive=True
)

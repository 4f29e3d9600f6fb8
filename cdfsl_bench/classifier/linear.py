"""An inductive head on one labelled set, in float64 and as NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.fewshot.names import factors
from cdfsl_bench.heads.head import Head
from cdfsl_bench.heads.linear import Linear
from cdfsl_bench.heads.prototype import nearest

# Of the mean spread: keeps a channel that hardly varies from being blown up.
SPREAD_FLOOR = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledLinear(Linear):
    """Points are multiplied by `scale`, (dim,), before all else."""

    scale: Tensor

    def place(self, points: Tensor) -> Tensor:
        return super().place(points * self.scale)


def fit_head(
    head: Head, features: np.ndarray, labels: np.ndarray, classes: int, scale_channels: bool = False
) -> ScaledLinear:
    """Every class counts the same, however many examples it has. One without any gets a bias of minus infinity.

    For a head that uses names, each feature ends in the names' logit for each class.
    """
    present = np.unique(labels)
    points, text = _tensor(features).tensor_split([features.shape[1] - classes * head.uses_names], dim=1)
    members, scale = _tensor(present[:, None] == labels), torch.ones_like(points[0])
    if scale_channels and (spread := points.std(dim=0, correction=0)).any():
        scale = spread.mean() / (spread + SPREAD_FLOOR * spread.mean())
    members /= members.sum(dim=1, keepdim=True)
    rule = head.fitted(points.mul_(scale), members)
    if head.uses_names:
        rule = _with_names(rule, points, text, present, head.text_weight)
        scale = torch.cat([scale, torch.ones_like(text[0])])
    weight, bias = rule.weight.new_zeros(classes, features.shape[1]), rule.bias.new_full((classes,), -np.inf)
    weight[present], bias[present] = rule.weight, rule.bias
    return ScaledLinear(weight, bias, rule.centre, rule.unit, rule.unit_first, scale=scale)


def _with_names(
    rule: Linear, points: Tensor, text: Tensor, present: np.ndarray, text_weight: float
) -> Linear:
    """The sum of both kinds of logits is linear in a feature that is followed by the names' logits."""
    assert rule.centre is not None and not rule.unit
    a, b, _ = factors(rule(points), text[:, present], text_weight, shots=len(points) / len(present))
    picks = torch.eye(text.shape[1], dtype=text.dtype)[present]
    weight, centre = (
        torch.cat([a * rule.weight, b * picks], dim=1),
        torch.cat([rule.centre, text.mean(dim=0)]),
    )
    return Linear(weight, a[0] * rule.bias, centre)


def with_unit_margin(head: ScaledLinear, features: np.ndarray, labels: np.ndarray) -> ScaledLinear:
    """The same rule, scaled so that the examples' own logits lead their mean logits by 1 on average."""
    logits = logits_of(head, features)
    margin = np.mean(logits[np.arange(len(labels)), labels] - logits[:, np.unique(labels)].mean(axis=1))
    return replace(head, weight=head.weight / margin, bias=head.bias / margin) if margin > 1e-12 else head


def logits_of(head: Linear, features: np.ndarray) -> np.ndarray:
    return head(_tensor(features)).numpy()


def nearest_finder(head: Linear, examples: np.ndarray, names: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """For each feature, the closest of the examples in the space where the head compares them, names aside."""

    def placed(features: np.ndarray) -> Tensor:
        return head.place(_tensor(features))[:, : features.shape[1] - names]

    closeness = nearest(placed(examples))
    return lambda features: closeness(placed(features)).argmax(dim=1).numpy()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)

"""An inductive head on one labelled set, in float64 and as NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.fewshot.heads import FITS
from cdfsl_bench.fewshot.heads.linear import Linear
from cdfsl_bench.fewshot.heads.prototype import nearest

# Of the mean spread: keeps a channel that hardly varies from being blown up.
SPREAD_FLOOR = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledLinear(Linear):
    """Points are multiplied by `scale`, (dim,), before all else."""

    scale: Tensor

    def place(self, points: Tensor) -> Tensor:
        return super().place(points * self.scale)


def fit_head(
    name: str, features: np.ndarray, labels: np.ndarray, classes: int, scale_channels: bool = False
) -> ScaledLinear:
    """Every class counts the same, however many examples it has. One without any gets a bias of minus infinity."""
    present, points = np.unique(labels), _tensor(features)
    members, scale = _tensor(present[:, None] == labels), torch.ones_like(points[0])
    if scale_channels and (spread := points.std(dim=0, correction=0)).any():
        scale = spread.mean() / (spread + SPREAD_FLOOR * spread.mean())
    head = FITS[name](points.mul_(scale), members / members.sum(dim=1, keepdim=True))
    weight, bias = head.weight.new_zeros(classes, features.shape[1]), head.bias.new_full((classes,), -np.inf)
    weight[present], bias[present] = head.weight, head.bias
    return ScaledLinear(weight, bias, head.centre, head.unit, head.unit_first, scale=scale)


def with_unit_margin(head: ScaledLinear, features: np.ndarray, labels: np.ndarray) -> ScaledLinear:
    """The same rule, scaled so that the examples' own logits lead their mean logits by 1 on average."""
    logits = logits_of(head, features)
    margin = np.mean(logits[np.arange(len(labels)), labels] - logits[:, np.unique(labels)].mean(axis=1))
    return replace(head, weight=head.weight / margin, bias=head.bias / margin) if margin > 1e-12 else head


def logits_of(head: Linear, features: np.ndarray) -> np.ndarray:
    return head(_tensor(features)).numpy()


def nearest_finder(head: Linear, examples: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """For each feature, the closest of the examples in the space where the head compares them."""
    closeness = nearest(head.place(_tensor(examples)))
    return lambda features: closeness(head.place(_tensor(features))).argmax(dim=1).numpy()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)

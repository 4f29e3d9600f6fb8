"""An inductive head on one labelled set, in float64 and as NumPy arrays."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.fewshot.heads import FITS
from cdfsl_bench.fewshot.heads.linear import Linear
from cdfsl_bench.fewshot.heads.prototype import nearest


def fit_head(name: str, features: np.ndarray, labels: np.ndarray, classes: int) -> Linear:
    """Every class counts the same, however many examples it has. One without any gets a bias of minus infinity."""
    present = np.unique(labels)
    members = _tensor(present[:, None] == labels)
    head = FITS[name](_tensor(features), members / members.sum(dim=1, keepdim=True))
    weight, bias = head.weight.new_zeros(classes, features.shape[1]), head.bias.new_full((classes,), -np.inf)
    weight[present], bias[present] = head.weight, head.bias
    return replace(head, weight=weight, bias=bias)


def logits_of(head: Linear, features: np.ndarray) -> np.ndarray:
    return head(_tensor(features)).numpy()


def nearest_examples(head: Linear, features: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """For each feature, the closest of the examples in the space where the head compares them."""
    return nearest(head.place(_tensor(examples)))(head.place(_tensor(features))).argmax(dim=1).numpy()


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)

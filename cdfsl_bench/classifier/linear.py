"""The inductive heads for one labelled set with classes of any size, as plain arrays that can be stored."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cdfsl_bench.records.errors import WorkError


@dataclass(frozen=True, eq=False)
class LinearHead:
    """centre: (dim,); weight: (classes, dim); bias: (classes,), minus infinity for a class without examples"""

    name: str
    centre: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return _place(self.name, features, self.centre) @ self.weight.T + self.bias

    def nearest(self, features: np.ndarray, examples: np.ndarray) -> np.ndarray:
        """For each feature, the closest of the examples in the space where this head compares them."""
        points, known = (_place(self.name, each, self.centre) for each in (features, examples))
        return (2 * points @ known.T - np.square(known).sum(axis=1)).argmax(axis=1)


def fit_head(name: str, features: np.ndarray, labels: np.ndarray, classes: int) -> LinearHead:
    """Every class counts the same, however many examples it has. On even classes this is the episode head."""
    present = np.unique(labels)

    def class_means(points: np.ndarray) -> np.ndarray:
        return np.stack([points[labels == label].mean(axis=0, dtype=np.float64) for label in present])

    centre = class_means(features).mean(axis=0) if name == "simpleshot" else np.zeros(features.shape[1])
    points = _place(name, features, centre)
    weight, bias = np.zeros((classes, len(centre))), np.full(classes, -np.inf)
    if name == "logistic" and len(present) > 1:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(class_weight="balanced", tol=1e-6, max_iter=1000).fit(points, labels)
        bias[present] = 0
        fitted = present[1:] if len(present) == 2 else present
        weight[fitted], bias[fitted] = model.coef_, model.intercept_
    else:
        means = class_means(points)
        weight[present], bias[present] = 2 * means, -np.square(means).sum(axis=1)
    return LinearHead(name, centre, weight, bias)


def as_array(features: Tensor) -> np.ndarray:
    if not features.isfinite().all():
        raise WorkError("the backbone gave features that are NaN or infinite. Check its weights.")
    return features.cpu().numpy()


def _place(name: str, features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    points = features - centre
    if name == "prototype":
        return points
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)

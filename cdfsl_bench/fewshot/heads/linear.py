"""What the inductive heads fit: a linear rule, which serves episodes and a stored classifier alike.

points: (..., examples, dim); members: (ways, examples), whose rows average each class's examples
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass(frozen=True, eq=False)
class Linear:
    """weight: (..., ways, dim); bias: (..., ways)

    Points lose their length with `unit_first`, then `centre`, and then with `unit` their new length.
    """

    weight: Tensor
    bias: Tensor
    centre: Tensor | None = None
    unit: bool = False
    unit_first: bool = False

    def place(self, points: Tensor) -> Tensor:
        points = normalize(points, dim=-1) if self.unit_first else points
        points = points if self.centre is None else points - self.centre[..., None, :]
        return normalize(points, dim=-1) if self.unit else points

    def __call__(self, query: Tensor) -> Tensor:
        return self.place(query) @ self.weight.mT + self.bias[..., None, :]


Fit = Callable[[Tensor, Tensor], Linear]


def even_members(ways: int, shots: int, like: Tensor) -> Tensor:
    return torch.eye(ways, dtype=like.dtype, device=like.device).repeat_interleave(shots, dim=1) / shots


def on_episodes(fit: Fit) -> Callable[[Tensor, Tensor], Tensor]:
    def head(support: Tensor, query: Tensor) -> Tensor:
        _, ways, shots, _ = support.shape
        return fit(support.flatten(1, 2), even_members(ways, shots, support))(query)

    return head

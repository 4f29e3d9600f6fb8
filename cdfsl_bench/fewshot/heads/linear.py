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
    """weight: (..., ways, dim); bias: (..., ways). Points lose `centre` first, and with `unit` their length."""

    weight: Tensor
    bias: Tensor
    centre: Tensor | None = None
    unit: bool = False

    def place(self, points: Tensor) -> Tensor:
        points = points if self.centre is None else points - self.centre[..., None, :]
        return normalize(points, dim=-1) if self.unit else points

    def __call__(self, query: Tensor) -> Tensor:
        return self.place(query) @ self.weight.mT + self.bias[..., None, :]


Fit = Callable[[Tensor, Tensor], Linear]


def on_episodes(fit: Fit) -> Callable[[Tensor, Tensor], Tensor]:
    def head(support: Tensor, query: Tensor) -> Tensor:
        _, ways, shots, _ = support.shape
        members = torch.eye(ways, dtype=support.dtype, device=support.device).repeat_interleave(shots, dim=1)
        return fit(support.flatten(1, 2), members / shots)(query)

    return head

"""What the inductive heads fit: a linear rule, which serves episodes and a stored classifier alike.

points: (..., examples, dim); members: (ways, examples), whose rows average each class's examples
"""

from __future__ import annotations

from dataclasses import dataclass

from cdfsl_bench.heads.head import torch, unit


@dataclass(frozen=True, eq=False)
class Linear:
    """weight: (..., ways, dim); bias: (..., ways)

    Points lose their length with `unit_first`, then `centre`, and then with `unit` their new length.
    """

    weight: torch.Tensor
    bias: torch.Tensor
    centre: torch.Tensor | None = None
    unit: bool = False
    unit_first: bool = False

    def place(self, points: torch.Tensor) -> torch.Tensor:
        points = unit(points) if self.unit_first else points
        points = points if self.centre is None else points - self.centre[..., None, :]
        return unit(points) if self.unit else points

    def __call__(self, query: torch.Tensor) -> torch.Tensor:
        return self.place(query) @ self.weight.mT + self.bias[..., None, :]

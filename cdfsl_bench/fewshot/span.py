"""An episode's points in a basis of their own span, which has as many axes as points however wide the feature is.

Lengths and angles stay as they were, so a head that depends on nothing else gives the same logits there.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

# Of a point's squared length: an axis of its own, just long enough for rounding to leave equal points independent.
JITTER = 1e-5


class PoolSpan:
    """A pool's features, and the origin as one more point. Centring them all keeps the inner products precise."""

    def __init__(self, features: Tensor) -> None:
        self.origin = len(features)
        self.points = functional.pad(features, (0, 0, 0, 1)) - features.mean(dim=0)

    @cached_property
    def gram(self) -> Tensor:
        """(images + 1, images + 1). Half of it is the other half's mirror image."""
        gram, middle = self.points.new_empty(len(self.points), len(self.points)), len(self.points) // 2
        upper, lower = self.points[:middle], self.points[middle:]
        gram[:middle] = upper @ self.points.T
        gram[middle:, middle:] = lower @ lower.T
        gram[middle:, :middle] = gram[:middle, middle:].T
        return gram

    def look_up(self, rows: Tensor, columns: Tensor) -> Tensor:
        """From (episodes, rows) and (episodes, columns) images to their inner products: (episodes, rows, columns)."""
        places = (rows * len(self.gram))[:, :, None] + columns[:, None]
        return self.gram.view(-1).index_select(0, places.view(-1)).view(places.shape)

    def of_supports(self, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """For a head that takes each query alone. What the supports do not span of a query lies on one last axis.

        support: (episodes, ways, shots) images; query: (episodes, queries); returns: the same with an axis more
        """
        basis = self._with_origin(support.flatten(1))
        count = basis.shape[1]
        products = self.look_up(basis, torch.cat([basis, query], dim=1))
        inside = _factor(products[..., :count])
        along = torch.linalg.solve_triangular(inside, products[..., count:], upper=False).mT
        outside = (self.gram.diagonal()[query] - along.square().sum(dim=-1)).clamp_min(0).sqrt()
        origin = inside[:, -1:]
        supports = functional.pad(inside[:, :-1] - origin, (0, 1))
        return supports.unflatten(1, support.shape[1:]), torch.cat(
            [along - origin, outside[..., None]], dim=-1
        )

    def of_episodes(self, support: Tensor, query: Tensor, *, by_gram: bool) -> tuple[Tensor, Tensor]:
        """For a head that compares the queries with each other too."""
        basis = self._with_origin(torch.cat([support.flatten(1), query], dim=1))
        if by_gram:
            products = self.look_up(basis, basis)
        else:
            points = functional.embedding(basis, self.points)
            products = points @ points.mT
        inside = _factor(products)
        supports, queries = (inside[:, :-1] - inside[:, -1:]).split(
            [support[0].numel(), query.shape[1]], dim=1
        )
        return supports.unflatten(1, support.shape[1:]), queries

    def _with_origin(self, images: Tensor) -> Tensor:
        return functional.pad(images, (0, 1), value=self.origin)


def _factor(products: Tensor) -> Tensor:
    """Rows that have these inner products. It overwrites their diagonal."""
    products.diagonal(dim1=1, dim2=2).mul_(1 + JITTER).add_(torch.finfo(products.dtype).tiny)
    return torch.linalg.cholesky_ex(products).L

"""Prototypical networks (Snell et al., 2017): a query belongs to the nearest class mean."""

from torch import Tensor


def prototype(support: Tensor, query: Tensor) -> Tensor:
    return closeness(query, support.mean(dim=2))


def closeness(points: Tensor, centres: Tensor) -> Tensor:
    """Minus the squared distance, but for a point's own norm, which is the same for every centre.

    points: (episodes, points, dim); centres: (episodes, ways, dim); returns: (episodes, points, ways)
    """
    return points @ (2 * centres).mT - centres.square().sum(dim=-1)[:, None]

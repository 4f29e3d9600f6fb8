"""Prototypical networks (Snell et al., 2017): a query belongs to the nearest class mean."""

from torch import Tensor

from cdfsl_bench.fewshot.heads.linear import Linear, on_episodes


def fit_prototype(points: Tensor, members: Tensor) -> Linear:
    return nearest(members @ points)


def nearest(centres: Tensor) -> Linear:
    """Minus the squared distance, but for a point's own norm, which is the same for every centre."""
    return Linear(2 * centres, -centres.square().sum(dim=-1))


prototype = on_episodes(fit_prototype)

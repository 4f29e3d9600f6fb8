"""Prototypical networks (Snell et al., 2017): a query belongs to the nearest class mean."""

from __future__ import annotations

from cdfsl_bench.heads.head import Head, torch
from cdfsl_bench.heads.linear import Linear


def fit_prototype(points: torch.Tensor, members: torch.Tensor) -> Linear:
    return nearest(members @ points)


def nearest(centres: torch.Tensor) -> Linear:
    """Minus the squared distance, but for a point's own norm, which is the same for every centre."""
    return Linear(2 * centres, -centres.square().sum(dim=-1))


HEAD = prototype = Head("prototype", fit_prototype, any_basis=True)

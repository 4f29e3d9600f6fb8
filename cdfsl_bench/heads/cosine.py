"""Prototypes on the unit sphere, where only a feature's direction counts."""

from __future__ import annotations

from cdfsl_bench.heads.head import Head, torch, unit
from cdfsl_bench.heads.linear import Linear
from cdfsl_bench.heads.prototype import fit_prototype


def fit_cosine(points: torch.Tensor, members: torch.Tensor) -> Linear:
    return fit_prototype(unit(points), members)


HEAD = Head("cosine", fit_cosine, unit=True, any_basis=True)

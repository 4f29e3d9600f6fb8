"""The head that REAP's code scores with: SimpleShot on features that are normalised first."""

from __future__ import annotations

from cdfsl_bench.heads.head import Head, torch, unit
from cdfsl_bench.heads.linear import Linear
from cdfsl_bench.heads.simpleshot import fit_simpleshot


def fit_reap(points: torch.Tensor, members: torch.Tensor) -> Linear:
    return fit_simpleshot(unit(points), members)


HEAD = Head("reap", fit_reap, unit=True, unit_first=True, any_basis=True)

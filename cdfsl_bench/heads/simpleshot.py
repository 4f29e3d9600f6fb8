"""SimpleShot (Wang et al., 2019): remove what all supports share, then compare directions."""

from __future__ import annotations

from dataclasses import replace

from cdfsl_bench.heads.cosine import fit_cosine
from cdfsl_bench.heads.head import Head, torch
from cdfsl_bench.heads.linear import Linear


def fit_simpleshot(points: torch.Tensor, members: torch.Tensor) -> Linear:
    centre = members.mean(dim=0) @ points
    return replace(fit_cosine(points - centre[..., None, :], members), centre=centre)


HEAD = Head("simpleshot", fit_simpleshot, unit=True, any_basis=True)

"""SimpleShot (Wang et al., 2019): remove what all supports share, then compare directions."""

from dataclasses import replace

from torch import Tensor

from cdfsl_bench.fewshot.heads.cosine import fit_cosine
from cdfsl_bench.fewshot.heads.linear import Linear


def fit_simpleshot(points: Tensor, members: Tensor) -> Linear:
    centre = members.mean(dim=0) @ points
    return replace(fit_cosine(points - centre[..., None, :], members), centre=centre)

"""The head that REAP's code scores with: SimpleShot on features that are normalised first."""

from dataclasses import replace

from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.linear import Linear
from cdfsl_bench.fewshot.heads.simpleshot import fit_simpleshot


def fit_reap(points: Tensor, members: Tensor) -> Linear:
    return replace(fit_simpleshot(normalize(points, dim=-1), members), unit_first=True)

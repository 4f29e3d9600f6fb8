"""Prototypes on the unit sphere, where only a feature's direction counts."""

from dataclasses import replace

from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.linear import Linear
from cdfsl_bench.fewshot.heads.prototype import fit_prototype


def fit_cosine(points: Tensor, members: Tensor) -> Linear:
    return replace(fit_prototype(normalize(points, dim=-1), members), unit=True)

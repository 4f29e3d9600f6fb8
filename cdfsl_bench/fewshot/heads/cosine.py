"""Prototypes on the unit sphere, where only a feature's direction counts."""

from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.prototype import prototype


def cosine(support: Tensor, query: Tensor) -> Tensor:
    return prototype(normalize(support, dim=-1), normalize(query, dim=-1))

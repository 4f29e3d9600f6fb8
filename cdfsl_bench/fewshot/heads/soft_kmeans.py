"""Soft k-means (Ren et al., 2018): each query pulls on the class means as far as it belongs to them."""

import torch
from torch import Tensor

from cdfsl_bench.fewshot.heads.centered import centre_on_queries
from cdfsl_bench.fewshot.heads.prototype import nearest

SHARPNESS = 20
ROUNDS = 30


def soft_kmeans(support: Tensor, query: Tensor) -> Tensor:
    support, query = centre_on_queries(support, query)
    shots, sums = support.shape[2], support.sum(dim=2)
    centres = sums / shots
    for _ in range(ROUNDS):
        shares = (SHARPNESS * nearest(centres)(query)).mT.softmax(dim=1)  # (episodes, ways, queries)
        centres = torch.baddbmm(sums, shares, query) / (shots + shares.sum(dim=2, keepdim=True))
    return SHARPNESS * nearest(centres)(query)

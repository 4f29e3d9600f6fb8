"""Soft k-means (Ren et al., 2018): each query pulls on the class means as far as it belongs to them."""

import torch
from torch import Tensor

from cdfsl_bench.fewshot.heads.centered import centre_on_queries

SHARPNESS = 20
ROUNDS = 30


def soft_kmeans(support: Tensor, query: Tensor) -> Tensor:
    support, query = centre_on_queries(support, query)
    shots, sums = support.shape[2], support.sum(dim=2)
    columns = query.mT.contiguous()

    def closeness(centres: Tensor) -> Tensor:
        """(episodes, ways, queries): SHARPNESS times minus the squared distance, but for the query's own norm."""
        lengths = centres.square().sum(dim=2, keepdim=True)
        return torch.baddbmm(lengths, centres, columns, beta=-SHARPNESS, alpha=2 * SHARPNESS)

    centres = sums / shots
    for _ in range(ROUNDS):
        shares = closeness(centres).softmax(dim=1)
        centres = torch.baddbmm(sums, shares, query) / (shots + shares.sum(dim=2, keepdim=True))
    return closeness(centres).mT

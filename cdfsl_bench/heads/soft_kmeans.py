"""Soft k-means (Ren et al., 2018): each query pulls on the class means as far as it belongs to them."""

from __future__ import annotations

from cdfsl_bench.heads.centered import centre_on_queries
from cdfsl_bench.heads.head import Head, Setting, torch


def soft_kmeans(support: torch.Tensor, query: torch.Tensor, sharpness: float, rounds: int) -> torch.Tensor:
    support, query = centre_on_queries(support, query)
    shots, sums = support.shape[2], support.sum(dim=2)
    columns = query.mT.contiguous()

    def closeness(centres: torch.Tensor) -> torch.Tensor:
        """(episodes, ways, queries): `sharpness` times minus the squared distance, but for the query's own norm."""
        lengths = centres.square().sum(dim=2, keepdim=True)
        return torch.baddbmm(lengths, centres, columns, beta=-sharpness, alpha=2 * sharpness)

    centres = sums / shots
    for _ in range(rounds):
        shares = closeness(centres).softmax(dim=1)
        centres = torch.baddbmm(sums, shares, query) / (shots + shares.sum(dim=2, keepdim=True))
    return closeness(centres).mT


HEAD = Head(
    "soft-kmeans",
    logits=soft_kmeans,
    options={"sharpness": Setting(20.0, 0.001, 1000), "rounds": Setting(30, 0, 1000)},
    transductive=True,
    any_basis=True,
)

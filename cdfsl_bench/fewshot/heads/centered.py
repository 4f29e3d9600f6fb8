"""AttnTemp's transductive head (Zou et al., 2024): directions as seen from the mean of the queries."""

from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.prototype import prototype


def centered(support: Tensor, query: Tensor) -> Tensor:
    return prototype(*centre_on_queries(support, query))


def centre_on_queries(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    support, query = normalize(support, dim=-1), normalize(query, dim=-1)
    centre = query.mean(dim=1, keepdim=True)
    return normalize(support - centre[:, None], dim=-1), normalize(query - centre, dim=-1)

"""AttnTemp's transductive head (Zou et al., 2024): directions as seen from the mean of the queries."""

from __future__ import annotations

from cdfsl_bench.heads.head import Head, torch, unit
from cdfsl_bench.heads.prototype import prototype

ROUNDING = 1e-6


def centered(support: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    return prototype(*centre_on_queries(support, query))


def centre_on_queries(support: torch.Tensor, query: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    support, query = unit(support), unit(query)
    centre = query.mean(dim=1, keepdim=True)
    return unit(support - centre[:, None]), unit(query - centre)


def centered_by_gram(products: torch.Tensor, ways: int, shots: int) -> torch.Tensor:
    """The same logits from the inner products of the normalised features, taken about any origin.

    products: (episodes, supports + queries, supports + queries); returns: (episodes, queries, ways)
    """
    supports = ways * shots
    with_centre = products[..., supports:].mean(dim=2)
    # Half the centre's own square goes to each side of a product.
    shift = with_centre - with_centre[:, supports:].mean(dim=1, keepdim=True) / 2
    own = products.diagonal(dim1=1, dim2=2)
    squares = own - 2 * shift
    # A point at the centre has no direction, whatever rounding leaves of its length.
    inverse_lengths = squares.rsqrt().where(squares > ROUNDING * own, 0)
    about_centre = products[:, :supports] - shift[:, :supports, None] - shift[:, None]
    cosines = about_centre * inverse_lengths[:, :supports, None] * inverse_lengths[:, None]
    with_prototypes = cosines.unflatten(1, (ways, shots)).mean(dim=2)
    between_prototypes = with_prototypes[..., :supports].unflatten(2, (ways, shots)).mean(dim=3)
    return 2 * with_prototypes[..., supports:].mT - between_prototypes.diagonal(dim1=1, dim2=2)[:, None]


HEAD = Head("centered", logits=centered, transductive=True, any_basis=True)

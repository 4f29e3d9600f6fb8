"""AttnTemp's transductive head (Zou et al., 2024): directions as seen from the mean of the queries."""

from torch import Tensor
from torch.nn.functional import normalize

from cdfsl_bench.fewshot.heads.prototype import prototype

ROUNDING = 1e-6


def centered(support: Tensor, query: Tensor) -> Tensor:
    return prototype(*centre_on_queries(support, query))


def centre_on_queries(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    support, query = normalize(support, dim=-1), normalize(query, dim=-1)
    centre = query.mean(dim=1, keepdim=True)
    return normalize(support - centre[:, None], dim=-1), normalize(query - centre, dim=-1)


def centered_by_gram(products: Tensor, ways: int, shots: int) -> Tensor:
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

"""A head: `head: "heads:MyHead"`."""

from torch import Tensor
from torch.nn.functional import normalize


class MyHead:
    """Score a class by a soft maximum of the query's similarity to its supports."""

    transductive = False  # True if a query's logits depend on the other queries

    def __call__(self, support: Tensor, query: Tensor) -> Tensor:
        """support: (episodes, ways, shots, dim); query: (episodes, queries, dim)

        returns: (episodes, queries, ways) logits
        """
        points = normalize(support, dim=-1).flatten(1, 2)
        similarity = normalize(query, dim=-1) @ points.mT
        return (20 * similarity).unflatten(-1, support.shape[1:3]).logsumexp(dim=-1)

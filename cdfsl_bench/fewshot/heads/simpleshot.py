"""SimpleShot (Wang et al., 2019): remove what all supports share, then compare directions."""

from torch import Tensor

from cdfsl_bench.fewshot.heads.cosine import cosine


def simpleshot(support: Tensor, query: Tensor) -> Tensor:
    centre = support.mean(dim=(1, 2))[:, None]
    return cosine(support - centre[:, None], query - centre)

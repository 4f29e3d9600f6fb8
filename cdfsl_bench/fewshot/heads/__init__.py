"""Heads: plain functions from an episode's features to logits, batched over episodes.

support: (episodes, ways, shots, dim); query: (episodes, queries, dim); returns: (episodes, queries, ways)
"""

from collections.abc import Callable

from torch import Tensor

from cdfsl_bench.fewshot.heads.centered import centered
from cdfsl_bench.fewshot.heads.cosine import fit_cosine
from cdfsl_bench.fewshot.heads.lda import fit_lda
from cdfsl_bench.fewshot.heads.linear import Fit, on_episodes
from cdfsl_bench.fewshot.heads.logistic import fit_logistic, logistic
from cdfsl_bench.fewshot.heads.prototype import fit_prototype, prototype
from cdfsl_bench.fewshot.heads.simpleshot import fit_simpleshot
from cdfsl_bench.fewshot.heads.soft_kmeans import soft_kmeans
from cdfsl_bench.fewshot.heads.tim import tim
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.plugins import Plugin, blaming, load_plugin

Head = Callable[[Tensor, Tensor], Tensor]

# The inductive heads, for classes of any size.
FITS: dict[str, Fit] = {
    "prototype": fit_prototype,
    "cosine": fit_cosine,
    "simpleshot": fit_simpleshot,
    "logistic": fit_logistic,
    "lda": fit_lda,
}
HEADS: dict[str, Head] = {
    "prototype": prototype,
    "cosine": on_episodes(fit_cosine),
    "simpleshot": on_episodes(fit_simpleshot),
    "logistic": logistic,
    "lda": on_episodes(fit_lda),
    "centered": centered,
    "soft-kmeans": soft_kmeans,
    "tim": tim,
}


def find_head(head: str | Plugin) -> Head:
    if not isinstance(head, Plugin):
        return HEADS[head]
    own = load_plugin(head)

    def checked(support: Tensor, query: Tensor) -> Tensor:
        with blaming(head):
            return check_logits(own(support, query), (*query.shape[:2], support.shape[1]), f'"{head.name}"')

    return checked


def check_logits(logits: object, expected: tuple[int, ...], name: str) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape != expected:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise WorkError(f"{name} must return (episodes, queries, ways) = {expected} logits, not {got}.")
    if logits.isnan().any():
        raise WorkError(f"{name} gave logits that are NaN.")
    return logits

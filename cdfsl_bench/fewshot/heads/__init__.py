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
from cdfsl_bench.fewshot.heads.own import OwnHead
from cdfsl_bench.fewshot.heads.prototype import fit_prototype, prototype
from cdfsl_bench.fewshot.heads.reap import fit_reap
from cdfsl_bench.fewshot.heads.simpleshot import fit_simpleshot
from cdfsl_bench.fewshot.heads.soft_kmeans import soft_kmeans
from cdfsl_bench.fewshot.heads.tim import tim
from cdfsl_bench.records.plugins import Plugin

Head = Callable[[Tensor, Tensor], Tensor]

# The inductive heads, for classes of any size.
FITS: dict[str, Fit] = {
    "prototype": fit_prototype,
    "cosine": fit_cosine,
    "simpleshot": fit_simpleshot,
    "logistic": fit_logistic,
    "lda": fit_lda,
    "reap": fit_reap,
}
HEADS: dict[str, Head] = {
    "prototype": prototype,
    "cosine": on_episodes(fit_cosine),
    "simpleshot": on_episodes(fit_simpleshot),
    "logistic": logistic,
    "lda": on_episodes(fit_lda),
    "reap": on_episodes(fit_reap),
    "centered": centered,
    "soft-kmeans": soft_kmeans,
    "tim": tim,
}


def find_head(head: str | Plugin) -> Head:
    return OwnHead(head) if isinstance(head, Plugin) else HEADS[head]

"""Heads: plain functions from an episode's features to logits, batched over episodes.

support: (episodes, ways, shots, dim); query: (episodes, queries, dim); returns: (episodes, queries, ways)
"""

from collections.abc import Callable

from torch import Tensor

from cdfsl_bench.fewshot.heads.centered import centered
from cdfsl_bench.fewshot.heads.cosine import cosine
from cdfsl_bench.fewshot.heads.logistic import logistic
from cdfsl_bench.fewshot.heads.prototype import prototype
from cdfsl_bench.fewshot.heads.simpleshot import simpleshot
from cdfsl_bench.fewshot.heads.soft_kmeans import soft_kmeans
from cdfsl_bench.fewshot.heads.tim import tim
from cdfsl_bench.records.method import Plugin
from cdfsl_bench.records.plugins import load_plugin

Head = Callable[[Tensor, Tensor], Tensor]

HEADS: dict[str, Head] = {
    "prototype": prototype,
    "cosine": cosine,
    "simpleshot": simpleshot,
    "logistic": logistic,
    "centered": centered,
    "soft-kmeans": soft_kmeans,
    "tim": tim,
}


def find_head(head: str | Plugin) -> Head:
    return load_plugin(head) if isinstance(head, Plugin) else HEADS[head]

"""Heads: plain functions from an episode's features to logits, batched over episodes.

support: (episodes, ways, shots, dim); query: (episodes, queries, dim); returns: (episodes, queries, ways)
"""

from collections.abc import Callable

from torch import Tensor

from cdfsl_bench.fewshot.heads.prototype import prototype
from cdfsl_bench.records.method import Plugin
from cdfsl_bench.records.plugins import load_plugin

Head = Callable[[Tensor, Tensor], Tensor]

HEADS: dict[str, Head] = {"prototype": prototype}


def find_head(head: str | Plugin) -> Head:
    return load_plugin(head) if isinstance(head, Plugin) else HEADS[head]

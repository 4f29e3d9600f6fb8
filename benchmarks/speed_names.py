"""Jobs for the rows on `ways: all` and `queries: all`. Their cost does not depend on the logits, which are noise."""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.coverage import make_pool
from benchmarks.speed_workers import highest_memory
from cdfsl_bench.data import ImageSet
from cdfsl_bench.fewshot.episodes import episodes_digest, episodes_of
from cdfsl_bench.fewshot.halves import half_pools
from cdfsl_bench.fewshot.scoring import EpisodeScorer, Named, score
from cdfsl_bench.fewshot.tally import Tally
from cdfsl_bench.heads import HEADS
from cdfsl_bench.records.protocol import Sampling

WITH_NAMES = HEADS["lda"].with_options({"text_weight": 1})
EVERYTHING = Sampling(ways="all", shots=16, queries="all", episodes=20)


def shot_counts(features: np.ndarray, pool: ImageSet) -> tuple[float, None]:
    """All that follows the pass, both intervals included."""
    named, start = Named(torch.randn(len(pool), len(pool.classes)), pool.labels), time.perf_counter()
    for shots in (1, 2, 4, 8, 16):
        score(torch.tensor(features), pool, EVERYTHING.replace(shots=shots), WITH_NAMES, named=named)
        episodes_digest(pool, EVERYTHING.replace(shots=shots))
    return time.perf_counter() - start, None


def peak_of_thousand_classes() -> int:
    """In bytes, for the whole process. An episode on a half-pool is smaller than these, and is left out."""
    pool = make_pool(100, classes=1000)
    pool = replace(pool, splits=np.resize(["train", "test"], len(pool)))
    named = Named(torch.randn(len(pool), 1000), pool.labels)
    scorer, tally = (
        EpisodeScorer(torch.randn(len(pool), 768), WITH_NAMES, len(pool), named=named),
        Tally(pool),
    )
    half_pools(pool, 0)
    for episodes in episodes_of(pool, EVERYTHING.replace(episodes=3)):
        tally.add(episodes, scorer.guesses(episodes))
    tally.confusion()
    return highest_memory()

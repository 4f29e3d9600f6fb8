"""Scoring episodes on a pool's features."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.pools import pick
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes, fitting_queries
from cdfsl_bench.fewshot.heads import Head, prototype
from cdfsl_bench.fewshot.tally import per_class_accuracy, percent
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES

# Numbers in a chunk of episodes: it should fit a CPU's cache, or fill a GPU.
CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 27, "mps": 1 << 24}
# Past this many images, the Gram matrix's rows miss the CPU's cache and lose their lead.
GRAM_IMAGES = 2500


def score(
    features: Tensor, pool: ImageSet, sampling: Sampling, head: Head
) -> tuple[Scores, dict[str, float]]:
    """Each episode's accuracy on the pool and on its halves, and each class's. All methods meet the same episodes."""
    episodes, on_halves = draw_episodes(pool.labels, sampling), half_pool_episodes(pool, sampling)
    correct = judge(features, episodes, head)
    halves = None if on_halves is None else percent(judge(features, on_halves, head)).reshape(HALVES, -1)
    return Scores(percent(correct), halves), per_class_accuracy(correct, episodes, pool)


def judge(features: Tensor, episodes: Episodes, head: Head) -> np.ndarray:
    """Whether each query was labelled correctly: (episodes, ways * queries) bool."""
    _, ways, shots = episodes.support.shape
    images, queries = len(features), episodes.query.shape[1]
    logits_of: Callable[[Tensor, Tensor], Tensor]
    small = images <= GRAM_IMAGES and images**2 < 100 * episodes.query.size
    if head is prototype and features.is_cpu and small:
        logits_of, cells = _prototype_by_gram(features), 2 * ways * (images + queries)
    else:
        cells = (queries + ways * shots) * features.shape[1]

        def logits_of(support: Tensor, query: Tensor) -> Tensor:
            return head(functional.embedding(support, features), functional.embedding(query, features))

    step = max(1, CHUNK_CELLS[features.device.type] // cells)
    support, query, answers = (
        torch.from_numpy(part).to(features.device)
        for part in (episodes.support, episodes.query, episodes.answers)
    )
    correct, faults = torch.empty_like(answers, dtype=torch.bool), []
    for first in range(0, len(episodes), step):
        part = slice(first, first + step)
        logits = logits_of(support[part], query[part])
        expected = (*query[part].shape, ways)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise WorkError(f"the head must return (episodes, queries, ways) = {expected} logits, not {got}.")
        best = logits.detach().max(dim=-1)
        correct[part] = best.indices == answers[part]
        faults.append(best.values.isnan().any())
    if torch.stack(faults).any():
        raise WorkError("the head gave logits that are NaN.")
    return correct.cpu().numpy()


def half_pool_episodes(pool: ImageSet, sampling: Sampling) -> Episodes | None:
    """Episodes on each of `HALVES` random half-pools in turn; None if a half leaves a class no query."""
    halves = [
        np.flatnonzero(pick(pool, pool.counts // 2, seed_of("half", sampling.seed, half)))
        for half in range(HALVES)
    ]
    smallest = min(np.bincount(pool.labels[half], minlength=len(pool.classes)).min() for half in halves)
    queries = fitting_queries(int(smallest), sampling)
    if not queries:
        return None
    sampling = sampling.replace(queries=queries, episodes=EPISODES_PER_HALF)
    support, query, answers = [], [], []
    for stream, half in enumerate(halves, start=1):
        drawn, members = draw_episodes(pool.labels[half], sampling, stream), half.astype(np.int32)
        support.append(members[drawn.support])
        query.append(members[drawn.query])
        answers.append(drawn.answers)
    return Episodes(*map(np.concatenate, (support, query, answers)))


def _prototype_by_gram(features: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Prototype logits from look-ups in the pool's inner products, without touching a feature again."""
    centred = features - features.mean(dim=0)  # Distances stay the same, and rounding shrinks.
    gram = centred @ centred.T

    def logits_of(support: Tensor, query: Tensor) -> Tensor:
        count, ways, shots = support.shape
        # Each way's supports, summed, times every image of the pool: (episodes, ways, images).
        products = functional.embedding_bag(support.flatten(0, 1), gram, mode="sum").view(count, ways, -1)
        with_queries = products.gather(2, query.long()[:, None].expand(-1, ways, -1))
        with_itself = products.gather(2, support.long()).mean(dim=2, keepdim=True)
        return (2 * with_queries - with_itself).mT / shots

    return logits_of

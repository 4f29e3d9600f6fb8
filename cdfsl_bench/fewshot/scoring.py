"""Scoring episodes on a pool's features."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.pools import pick
from cdfsl_bench.fewshot.episodes import Episodes, fitting_queries, stream_episodes
from cdfsl_bench.fewshot.heads import HEADS, Head
from cdfsl_bench.fewshot.heads.lda import lda_by_gram
from cdfsl_bench.fewshot.heads.linear import even_members
from cdfsl_bench.fewshot.tally import Tally, percent
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES

# Numbers in a chunk of episodes: it should fit a CPU's cache, or fill a GPU.
CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 27, "mps": 1 << 24}
# The largest pool whose Gram matrix is kept, which then takes 256 MB.
GRAM_IMAGES = 8000


class Judge:
    """One head on one pool's features. `queries` is how many it will be asked in all."""

    def __init__(self, features: Tensor, head: Head, queries: int) -> None:
        self.features, self.head = features, head
        images = len(features)
        # Two heads need only inner products, which are cheaper to look up once enough of them are asked for.
        self._by_gram = (
            head in (HEADS["prototype"], HEADS["lda"]) and images <= GRAM_IMAGES and images**2 < 100 * queries
        )

    def __call__(self, episodes: Episodes) -> np.ndarray:
        """Whether each query was labelled correctly: (episodes, ways * queries) bool."""
        return self.guesses(episodes) == episodes.answers

    def guesses(self, episodes: Episodes) -> np.ndarray:
        """The way that each query is given: (episodes, ways * queries)."""
        if self.head in HEADS.values():
            return self._guesses(episodes.support, episodes.query)
        # Queries are drawn class by class. No built-in head reads their order, but a user's might.
        order = self._shuffled(episodes)
        guesses = self._guesses(episodes.support, np.take_along_axis(episodes.query, order, axis=1))
        return np.take_along_axis(guesses, order.argsort(axis=1), axis=1)

    def _shuffled(self, episodes: Episodes) -> np.ndarray:
        """An order for each episode's queries. It follows from the episode and the features, not from the chunk."""
        count, queries = episodes.query.shape
        images = np.concatenate([episodes.support.reshape(count, -1), episodes.query], axis=1).astype("<i4")
        draws = b"".join(hashlib.shake_128(self._salt + row.tobytes()).digest(8 * queries) for row in images)
        return np.frombuffer(draws, dtype="<u8").reshape(count, queries).argsort(axis=1)

    @cached_property
    def _salt(self) -> bytes:
        """Trials share their episodes, so this keeps an order that one trial showed from serving the next.

        It holds comparisons, not values, so that rounding leaves it the same.
        """
        return np.packbits((self.features[0] > self.features[-1]).cpu().numpy()).tobytes()

    def _guesses(self, support_images: np.ndarray, query_images: np.ndarray) -> np.ndarray:
        (_, ways, shots), queries, (images, dim) = (
            support_images.shape,
            query_images.shape[1],
            self.features.shape,
        )
        # Prototypes read whole rows of the Gram matrix, so they gain only while those are short.
        rows_are_short = self.features.is_cpu and images <= 6.5 * dim
        if self._by_gram and self.head is HEADS["lda"] and shots > 1:
            logits_of, cells = self._lda_by_gram, 4 * ways * shots * (queries + ways * shots)
        elif self._by_gram and rows_are_short:
            logits_of, cells = self._prototype_by_gram, 2 * ways * (images + queries)
        else:
            logits_of, cells = self._by_features, (queries + ways * shots) * dim
        step = max(1, CHUNK_CELLS[self.features.device.type] // cells)
        support, query = (
            torch.from_numpy(each).to(self.features.device) for each in (support_images, query_images)
        )
        guesses = torch.empty_like(query, dtype=torch.int16)
        for first in range(0, len(query), step):
            part = slice(first, first + step)
            guesses[part] = logits_of(support[part], query[part]).detach().max(dim=-1).indices
        return guesses.cpu().numpy()

    @cached_property
    def _gram(self) -> Tensor:
        centred = self.features - self.features.mean(dim=0)  # Distances stay the same, and rounding shrinks.
        return centred @ centred.T

    def _by_features(self, support: Tensor, query: Tensor) -> Tensor:
        return self.head(
            functional.embedding(support, self.features), functional.embedding(query, self.features)
        )

    def _prototype_by_gram(self, support: Tensor, query: Tensor) -> Tensor:
        count, ways, shots = support.shape
        # Each way's supports, summed, times every image of the pool: (episodes, ways, images).
        products = functional.embedding_bag(support.flatten(0, 1), self._gram, mode="sum").view(
            count, ways, -1
        )
        with_queries = products.gather(2, query.long()[:, None].expand(-1, ways, -1))
        with_itself = products.gather(2, support.long()).mean(dim=2, keepdim=True)
        return (2 * with_queries - with_itself).mT / shots

    def _lda_by_gram(self, support: Tensor, query: Tensor) -> Tensor:
        _, ways, shots = support.shape
        rows = support.flatten(1)
        places = (rows * len(self._gram))[:, :, None] + torch.cat([rows, query], dim=1)[:, None]
        products = self._gram.view(-1).index_select(0, places.view(-1)).view(places.shape)
        shares, bias = lda_by_gram(
            products[..., : ways * shots].contiguous(), even_members(ways, shots, products)
        )
        return torch.baddbmm(bias[..., None], shares, products[..., ways * shots :]).mT


def judge(features: Tensor, episodes: Episodes, head: Head) -> np.ndarray:
    return Judge(features, head, episodes.query.size)(episodes)


def score(
    features: Tensor,
    pool: ImageSet,
    sampling: Sampling,
    head: Head,
    advance: Callable[[int], object] = lambda episodes: None,
) -> tuple[Scores, Tally]:
    """Each episode's accuracy on the pool and on its halves, and its errors. All methods meet the same episodes."""
    queries = (sampling.episodes + HALVES * EPISODES_PER_HALF) * sampling.ways * sampling.queries
    is_right, tally = Judge(features, head, queries), Tally(pool)
    for episodes in stream_episodes(pool.labels, sampling, groups=pool.groups):
        tally.add(episodes, is_right.guesses(episodes))
        advance(len(episodes))
    on_halves = []
    for episodes in stream_half_pools(pool, sampling):
        on_halves.append(percent(is_right(episodes)))
        advance(0)  # Progress, though not of the protocol's own episodes.
    halves = np.concatenate(on_halves).reshape(HALVES, -1) if on_halves else None
    return Scores(tally.episodes(), halves), tally


def stream_half_pools(pool: ImageSet, sampling: Sampling) -> Iterator[Episodes]:
    """Episodes on each of `HALVES` random half-pools in turn; none if a half leaves a class no query."""
    halves = [
        np.flatnonzero(pick(pool, pool.counts // 2, seed_of("half", sampling.seed, half))).astype(np.int32)
        for half in range(HALVES)
    ]
    smallest = min(np.bincount(pool.labels[half], minlength=len(pool.classes)).min() for half in halves)
    queries = fitting_queries(int(smallest), sampling)
    if not queries:
        return
    sampling = sampling.replace(queries=queries, episodes=EPISODES_PER_HALF)
    for stream, half in enumerate(halves, start=1):
        for drawn in stream_episodes(pool.labels[half], sampling, stream, pool.groups[half]):
            yield Episodes(half[drawn.support], half[drawn.query], drawn.answers)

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
from cdfsl_bench.fewshot.heads.centered import centered_by_gram
from cdfsl_bench.fewshot.heads.lda import lda_by_gram
from cdfsl_bench.fewshot.heads.linear import even_members
from cdfsl_bench.fewshot.span import PoolSpan
from cdfsl_bench.fewshot.tally import Tally, percent
from cdfsl_bench.records.base import seed_of
from cdfsl_bench.records.method import INDUCTIVE_HEADS
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES

# Numbers in a chunk of episodes: it should fit a CPU's cache, or fill a GPU.
CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 27, "mps": 1 << 24}
# The largest pool whose Gram matrix is kept, which then takes 256 MB.
GRAM_IMAGES = 8000
SHORT_ROWS = 2500
# These depend only on lengths and angles. `tim` does not: Adam sizes each channel's step by itself.
EACH_QUERY_ALONE = tuple(HEADS[name] for name in INDUCTIVE_HEADS)
ALL_QUERIES_AT_ONCE = (HEADS["centered"], HEADS["soft-kmeans"])
# A span pays where the feature has this many times as many channels as the span has points.
SPAN_FACTOR = 6


class EpisodeScorer:
    """One head on one pool's features. `queries` is how many it will be asked in all.

    `advance` hears of every chunk of episodes that is done.
    """

    def __init__(
        self,
        features: Tensor,
        head: Head,
        queries: int,
        advance: Callable[[int], object] = lambda episodes: None,
    ) -> None:
        self.features, self.head, self._advance = features, head, advance
        images, built_in = len(features), head in EACH_QUERY_ALONE + ALL_QUERIES_AT_ONCE
        # Inner products are cheaper to look up once enough of them are asked for.
        self._by_gram = built_in and images <= GRAM_IMAGES and images**2 < 100 * queries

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
        _, ways, shots = support_images.shape
        logits_of, cells = self._fastest(ways, shots, query_images.shape[1])
        step = max(1, CHUNK_CELLS[self.features.device.type] // cells)
        support, query = (
            torch.from_numpy(each).to(self.features.device) for each in (support_images, query_images)
        )
        guesses = torch.empty_like(query, dtype=torch.int16)
        for first in range(0, len(query), step):
            part = slice(first, first + step)
            guesses[part] = logits_of(support[part], query[part]).detach().max(dim=-1).indices
            self._advance(len(guesses[part]))
        return guesses.cpu().numpy()

    def _fastest(self, ways: int, shots: int, queries: int) -> tuple[Callable[[Tensor, Tensor], Tensor], int]:
        """The way from an episode's images to its logits, and the numbers that it needs for each episode."""
        (images, dim), supports, on_cpu = self.features.shape, ways * shots, self.features.is_cpu
        points, is_lda = supports + queries, self.head is HEADS["lda"]
        if self._by_gram and is_lda and shots > 1:
            return self._lda_by_gram, 4 * supports * points
        # Prototypes read whole rows of the Gram matrix, so they gain only while those are short.
        if self._by_gram and on_cpu and (is_lda or self.head is HEADS["prototype"]) and images <= SHORT_ROWS:
            return self._prototype_by_gram, 2 * ways * (images + queries)
        if self._by_gram and on_cpu and self.head in EACH_QUERY_ALONE and dim > SPAN_FACTOR * supports:
            return self._in_span_of_supports, 4 * supports * points
        if self._by_gram and on_cpu and self.head is HEADS["centered"] and dim > points:
            return self._centered_by_gram, 2 * points**2
        # Its thirty rounds repay the inner products of each episode, even where they cannot be looked up.
        if on_cpu and self.head is HEADS["soft-kmeans"] and dim > SPAN_FACTOR * points:
            return self._in_span_of_episodes, 4 * points**2 if self._by_gram else points * dim
        return self._by_features, points * dim

    @cached_property
    def _span(self) -> PoolSpan:
        return PoolSpan(self.features)

    @cached_property
    def _span_of_directions(self) -> PoolSpan:
        return PoolSpan(functional.normalize(self.features))

    def _in_span_of_supports(self, support: Tensor, query: Tensor) -> Tensor:
        return self.head(*self._span.of_supports(support, query))

    def _in_span_of_episodes(self, support: Tensor, query: Tensor) -> Tensor:
        return self.head(*self._span.of_episodes(support, query, by_gram=self._by_gram))

    def _by_features(self, support: Tensor, query: Tensor) -> Tensor:
        return self.head(
            functional.embedding(support, self.features), functional.embedding(query, self.features)
        )

    def _prototype_by_gram(self, support: Tensor, query: Tensor) -> Tensor:
        count, ways, shots = support.shape
        # Each way's supports, summed, times every image of the pool: (episodes, ways, images).
        products = functional.embedding_bag(support.flatten(0, 1), self._span.gram, mode="sum").view(
            count, ways, -1
        )
        with_queries = products.gather(2, query.long()[:, None].expand(-1, ways, -1))
        with_itself = products.gather(2, support.long()).mean(dim=2, keepdim=True)
        return (2 * with_queries - with_itself).mT / shots

    def _centered_by_gram(self, support: Tensor, query: Tensor) -> Tensor:
        _, ways, shots = support.shape
        images = torch.cat([support.flatten(1), query], dim=1)
        return centered_by_gram(self._span_of_directions.look_up(images, images), ways, shots)

    def _lda_by_gram(self, support: Tensor, query: Tensor) -> Tensor:
        _, ways, shots = support.shape
        rows = support.flatten(1)
        products = self._span.look_up(rows, torch.cat([rows, query], dim=1))
        shares, bias = lda_by_gram(
            products[..., : ways * shots].contiguous(), even_members(ways, shots, products)
        )
        return torch.baddbmm(bias[..., None], shares, products[..., ways * shots :]).mT


def correct_queries(features: Tensor, episodes: Episodes, head: Head) -> np.ndarray:
    return EpisodeScorer(features, head, episodes.query.size)(episodes)


def score(
    features: Tensor,
    pool: ImageSet,
    sampling: Sampling,
    head: Head,
    advance: Callable[[int], object] = lambda episodes: None,
) -> tuple[Scores, Tally]:
    """Each episode's accuracy on the pool and on its halves, and its errors. All methods meet the same episodes."""
    queries = (sampling.episodes + HALVES * EPISODES_PER_HALF) * sampling.ways * sampling.queries
    is_right, tally = EpisodeScorer(features, head, queries, advance), Tally(pool)
    for episodes in stream_episodes(pool.labels, sampling, groups=pool.groups):
        tally.add(episodes, is_right.guesses(episodes))
    on_halves = [percent(is_right(episodes)) for episodes in stream_half_pools(pool, sampling)]
    halves = np.concatenate(on_halves).reshape(HALVES, -1) if on_halves else None
    return Scores(tally.episodes(), halves), tally


def episodes_to_score(pool: ImageSet, sampling: Sampling) -> int:
    """The protocol's own, and those on half-pools."""
    has_halves = next(stream_half_pools(pool, sampling), None) is not None
    return sampling.episodes + (HALVES * EPISODES_PER_HALF if has_halves else 0)


def stream_half_pools(pool: ImageSet, sampling: Sampling) -> Iterator[Episodes]:
    """Episodes on each of `HALVES` random half-pools in turn; none if a half leaves a class no query."""
    halves = half_pools(pool, sampling.seed)
    smallest = min(np.bincount(pool.labels[half], minlength=len(pool.classes)).min() for half in halves)
    queries = fitting_queries(int(smallest), sampling)
    if not queries:
        return
    sampling = sampling.replace(queries=queries, episodes=EPISODES_PER_HALF)
    for stream, half in enumerate(halves, start=1):
        for drawn in stream_episodes(pool.labels[half], sampling, stream, pool.groups[half]):
            yield Episodes(half[drawn.support], half[drawn.query], drawn.answers)


def half_pools(pool: ImageSet, seed: int) -> list[np.ndarray]:
    """The images of `HALVES` random halves of each class, with groups kept whole."""
    return [
        np.flatnonzero(pick(pool, pool.counts // 2, seed_of("half", seed, half))).astype(np.int32)
        for half in range(HALVES)
    ]

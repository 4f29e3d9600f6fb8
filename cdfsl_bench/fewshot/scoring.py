"""Scoring episodes on a pool's features."""

import hashlib
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, episodes_of
from cdfsl_bench.fewshot.halves import count_half_episodes, stream_half_pools
from cdfsl_bench.fewshot.names import with_names
from cdfsl_bench.fewshot.own_head import OwnHead
from cdfsl_bench.fewshot.span import PoolSpan
from cdfsl_bench.fewshot.tally import Tally, percent
from cdfsl_bench.heads.centered import centered_by_gram
from cdfsl_bench.heads.head import Head, even_members
from cdfsl_bench.heads.lda import lda_by_gram
from cdfsl_bench.records.heads import HeadName, built_in
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import HALVES

# Numbers in a chunk of episodes: it should fit a CPU's cache, or fill a GPU.
CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 27, "mps": 1 << 24}
# The largest pool whose Gram matrix is kept, which then takes 256 MB.
GRAM_IMAGES = 8000
SHORT_ROWS = 2500
# A span pays where the feature has this many times as many channels as the span has points.
SPAN_FACTOR = 6

AnyHead = Callable[[Tensor, Tensor], Tensor]


class Named(NamedTuple):
    """What the classes' names say of a pool. logits: (images, classes); labels: (images,)"""

    logits: Tensor
    labels: np.ndarray


def find_head(head: HeadName) -> AnyHead:
    return OwnHead(head) if isinstance(head, Plugin) else built_in(head)


class EpisodeScorer:
    """One head on one pool's features. `queries` is how many it will be asked in all.

    `advance` hears of every chunk of episodes that is done.
    """

    def __init__(
        self,
        features: Tensor,
        head: AnyHead,
        queries: int,
        advance: Callable[[int], object] = lambda episodes: None,
        named: Named | None = None,
    ) -> None:
        self.features, self.head, self._advance, self._named = features, head, advance, named
        self._record = head if isinstance(head, Head) else None
        assert (named is not None) == bool(self._record and self._record.uses_names)
        images, any_basis = len(features), bool(self._record and self._record.any_basis)
        # Inner products are cheaper to look up once enough of them are asked for.
        self._by_gram = any_basis and images <= GRAM_IMAGES and images**2 < 100 * queries

    def __call__(self, episodes: Episodes) -> np.ndarray:
        """Whether each query was labelled correctly: (episodes, queries) bool."""
        return self.guesses(episodes) == episodes.answers

    def guesses(self, episodes: Episodes) -> np.ndarray:
        """The way that each query is given: (episodes, queries)."""
        if self._record:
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
        if self._named:
            logits_of = partial(self._with_names, logits_of)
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

    def _with_names(self, logits_of: AnyHead, support: Tensor, query: Tensor) -> Tensor:
        assert self._named and self._record
        images = query if self._record.names_only else torch.cat([support.flatten(1), query], dim=1)
        classes = self._labels[support[..., 0]][:, None].expand(-1, images.shape[1], -1)
        text = functional.embedding(images, self._named.logits).gather(2, classes)
        if self._record.names_only:
            return text
        return with_names(logits_of(support, images), text, self._record.text_weight, support.shape[2])

    @cached_property
    def _labels(self) -> Tensor:
        assert self._named
        return torch.from_numpy(self._named.labels).to(self.features.device)

    def _fastest(self, ways: int, shots: int, queries: int) -> tuple[Callable[[Tensor, Tensor], Tensor], int]:
        """The way from an episode's images to its logits, and the numbers that it needs for each episode."""
        (images, dim), supports, on_cpu = self.features.shape, ways * shots, self.features.is_cpu
        points, name = supports + queries, self._record and self._record.name
        if self._by_gram and name == "lda" and shots > 1 and supports <= dim:
            return self._lda_by_gram, 4 * supports * points
        # Prototypes read whole rows of the Gram matrix, so they gain only while those are short.
        if (
            self._by_gram
            and on_cpu
            and (name == "prototype" or (name == "lda" and shots == 1))
            and images <= SHORT_ROWS
        ):
            return self._prototype_by_gram, 2 * ways * (images + queries)
        if self._by_gram and on_cpu and self._record and self._record.fit and dim > SPAN_FACTOR * supports:
            return self._in_span_of_supports, 4 * supports * points
        if self._by_gram and on_cpu and name == "centered" and dim > points:
            return self._centered_by_gram, 2 * points**2
        # Its thirty rounds repay the inner products of each episode, even where they cannot be looked up.
        if on_cpu and name == "soft-kmeans" and dim > SPAN_FACTOR * points:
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
        assert self._record
        rows = support.flatten(1)
        products = self._span.look_up(rows, torch.cat([rows, query], dim=1))
        shares, bias = lda_by_gram(
            products[..., : ways * shots].contiguous(),
            even_members(ways, shots, products),
            **self._record.keywords,
        )
        return torch.baddbmm(bias[..., None], shares, products[..., ways * shots :]).mT


def correct_queries(features: Tensor, episodes: Episodes, head: AnyHead) -> np.ndarray:
    return EpisodeScorer(features, head, episodes.query.size)(episodes)


def score(
    features: Tensor,
    pool: ImageSet,
    sampling: Sampling,
    head: AnyHead,
    advance: Callable[[int], object] = lambda episodes: None,
    named: Named | None = None,
) -> tuple[Scores, Tally]:
    """Each episode's accuracy on the pool and on its halves, and its errors. All methods meet the same episodes."""
    count = sampling.episodes + HALVES * count_half_episodes(sampling)
    queries = count * sampling.count_queries(len(pool.classes), len(pool))
    is_right, tally = EpisodeScorer(features, head, queries, advance, named), Tally(pool)
    for episodes in episodes_of(pool, sampling):
        started = time.perf_counter()
        tally.add(episodes, is_right.guesses(episodes))
        tally.seconds += time.perf_counter() - started
    on_halves = [percent(is_right(episodes)) for episodes in stream_half_pools(pool, sampling)]
    halves = np.concatenate(on_halves).reshape(HALVES, -1) if on_halves else None
    return Scores(tally.episodes(), halves), tally

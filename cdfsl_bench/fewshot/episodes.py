"""Episodes as arrays of indices. They depend only on the pool's labels and the sampling settings."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.names import prompts_of
from cdfsl_bench.fewshot.apart import WAY_OUT, keep_apart
from cdfsl_bench.fewshot.sides import Sides, sides_of
from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import ALL, Protocol, Sampling

CHUNK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class Episodes:
    """Indices into a pool.

    support: (episodes, ways, shots); query: (episodes, queries)
    answers: (episodes, queries), each query's way
    """

    support: np.ndarray
    query: np.ndarray
    answers: np.ndarray

    def __len__(self) -> int:
        return len(self.support)

    @classmethod
    def joined(cls, chunks: Iterable["Episodes"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(chunk).values() for chunk in chunks), strict=True)))

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.support[part], self.query[part], self.answers[part])


def make_protocol(pool: ImageSet, sampling: Sampling, image_size: int, *, names: bool = False) -> Protocol:
    return Protocol(
        **sampling.model_dump(include=set(Sampling.model_fields)),
        fingerprint=pool.fingerprint,
        pool=pool.key,
        images=len(pool),
        preprocessing=Preprocessing(size=image_size),
        test_split=sides_of(pool.splits).key if sampling.queries == ALL else None,
        prompts=prompts_of(pool) if names else None,
    )


def episodes_digest(pool: ImageSet, sampling: Sampling) -> str:
    """Equal for two results exactly when they saw the same images in the same episodes."""
    indices = hashlib.sha256()
    for part in ("support", "query"):
        for episodes in episodes_of(pool, sampling):
            indices.update(np.ascontiguousarray(getattr(episodes, part), dtype="<i4").data)
    return key_of(pool.digests.tolist(), indices.hexdigest())[:16]


def episodes_of(pool: ImageSet, sampling: Sampling) -> Iterator[Episodes]:
    return stream_episodes(pool.labels, sampling, 0, pool.groups, pool.splits)


def draw_episodes(
    labels: np.ndarray, sampling: Sampling, stream: int = 0, groups: np.ndarray | None = None
) -> Episodes:
    """For a number of queries."""
    return Episodes.joined(stream_episodes(labels, sampling, stream, groups))


def stream_episodes(
    labels: np.ndarray,
    sampling: Sampling,
    stream: int = 0,
    groups: np.ndarray | None = None,
    splits: np.ndarray | None = None,
) -> Iterator[Episodes]:
    """In chunks, so that memory does not grow with their number. Fewer episodes are a prefix of more.

    Each `stream` is an independent draw. `groups` counts where the sampling keeps them apart, and `splits` where it
    takes all queries. Such episodes differ in size, and come one at a time.
    """
    groups = groups if sampling.groups == "apart" else None
    assert groups is not None or sampling.groups != "apart"
    if sampling.queries != ALL:
        return _stream(labels, sampling, sampling.queries, stream, groups)
    sides = sides_of(np.full(len(labels), "") if splits is None else splits)
    return _with_all_queries(labels, sampling, stream, groups, sides)


def _with_all_queries(
    labels: np.ndarray, sampling: Sampling, stream: int, groups: np.ndarray | None, sides: Sides
) -> Iterator[Episodes]:
    offered, asked = (np.flatnonzero(side).astype(np.int32) for side in (sides.supports, sides.queries))
    if sides.test:
        drawn = _stream(labels[offered], sampling, 0, stream, None)
    else:
        # A query is drawn too, and dropped: it keeps a group of each class from the supports.
        drawn = _stream(labels, sampling, 1, stream, groups)
    owners = np.arange(len(labels)) if groups is None else groups
    for support in (offered[each] for chunk in drawn for each in chunk.support):
        way_of = np.full(labels.max() + 1, -1, np.int16)
        way_of[labels[support[:, 0]]] = np.arange(len(support))
        query = asked[(way_of[labels[asked]] >= 0) & ~np.isin(owners[asked], owners[support])]
        if not len(query):
            raise InputError(
                f"every {sides.test} image of an episode shares a group with one of its supports.\n{WAY_OUT}"
            )
        yield Episodes(support[None], query[None], way_of[labels[query]][None])


def _stream(
    labels: np.ndarray, sampling: Sampling, queries: int, stream: int, groups: np.ndarray | None
) -> Iterator[Episodes]:
    members = np.argsort(labels, kind="stable").astype(np.int32)
    counts = np.unique(labels, return_counts=True)[1]
    starts = (np.cumsum(counts) - counts).astype(np.int32)
    ways, shots = sampling.count_ways(len(counts)), sampling.shots
    taken = shots + queries * (ways if sampling.query_shares == "dirichlet" else 1)
    # A bit generator's raw stream is the one that NumPy promises never to change.
    seed = seed_of("episodes", sampling.seed, stream, ways, shots, queries, taken)
    bits = np.random.PCG64(seed)
    step = max(1, CHUNK_CELLS // (ways * taken))
    for first in range(0, sampling.episodes, step):
        size = min(step, sampling.episodes - first)
        # For each way: one number for its class, two for its share of the queries, one for each image.
        random_bits = (bits.random_raw((size, ways, 3 + taken)) >> 32).transpose(2, 0, 1)
        classes = _distinct(random_bits[0].T, np.full(size, len(counts))).T
        picked = members[_distinct(random_bits[3:], counts[classes]) + starts[classes]].transpose(1, 2, 0)
        if groups is not None:
            picked = keep_apart(picked, shots, labels, groups, seed, first)
        if sampling.query_shares == "balanced":
            query, answers = (
                picked[..., shots:],
                np.tile(np.arange(ways, dtype=np.int16).repeat(queries), size),
            )
        else:
            asked = (
                np.arange(taken - shots)
                < _dirichlet_counts(random_bits[1], random_bits[2], ways * queries)[..., None]
            )
            query, answers = picked[..., shots:][asked], asked.nonzero()[1].astype(np.int16)
        shape = size, ways * queries
        yield Episodes(
            np.ascontiguousarray(picked[..., :shots]), query.reshape(shape), answers.reshape(shape)
        )


def _distinct(random_bits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Ordered draws without replacement, at a cost that does not grow with the class.

    random_bits: (draws, ...) of 32 random bits; sizes: (...); returns: (draws, ...), each below its size
    """
    left = sizes - np.arange(len(random_bits)).reshape(-1, *[1] * sizes.ndim)
    drawn = ((random_bits * left.astype(np.uint64)) >> 32).astype(np.int32, order="C")
    # Draw i counts among the items that earlier draws left, so it moves up past each of them.
    for earlier in range(len(drawn) - 2, -1, -1):
        drawn[earlier + 1 :] += drawn[earlier + 1 :] >= drawn[earlier]
    return drawn


def _dirichlet_counts(first: np.ndarray, second: np.ndarray, total: int) -> np.ndarray:
    """Shares from Dirichlet(2) (Veilleux et al., 2021), rounded so that they add up to `total`."""
    gammas = -np.log((first + 0.5) / 2**32) - np.log((second + 0.5) / 2**32)
    edges = np.rint(gammas.cumsum(axis=1) / gammas.sum(axis=1, keepdims=True) * total).astype(np.int64)
    return np.diff(edges, prepend=0)

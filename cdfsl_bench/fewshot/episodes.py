"""Episodes as arrays of indices. They depend only on the pool's labels and the sampling settings."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.apart import keep_apart
from cdfsl_bench.records.base import key_of, seed_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import Protocol, Sampling

CHUNK_CELLS = 1 << 17
# What messages call each part of a set.
POOL_NAMES = {"all": "", "report": "the report half", "report-classes": "the held-out half of the classes"}
UNSEEN_PART = "the unseen part"


@dataclass(frozen=True, eq=False)
class Episodes:
    """Indices into a pool.

    support: (episodes, ways, shots); query: (episodes, ways * queries)
    answers: (episodes, ways * queries), each query's way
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


def make_protocol(pool: ImageSet, sampling: Sampling, image_size: int) -> Protocol:
    shape = sampling.model_dump(include=set(Sampling.model_fields))
    preprocessing = Preprocessing(size=image_size)
    return Protocol(
        **shape, fingerprint=pool.fingerprint, pool=pool.key, images=len(pool), preprocessing=preprocessing
    )


def episodes_digest(pool: ImageSet, sampling: Sampling) -> str:
    """Equal for two results exactly when they saw the same images in the same episodes."""
    indices = hashlib.sha256()
    for part in ("support", "query"):
        for episodes in stream_episodes(pool.labels, sampling, groups=pool.groups):
            indices.update(np.ascontiguousarray(getattr(episodes, part), dtype="<i4").data)
    return key_of(pool.digests.tolist(), indices.hexdigest())[:16]


def check_pool(
    pool: ImageSet, sampling: Sampling, *, part: str = "", flag: str = "--", half_of: ImageSet | None = None
) -> None:
    """`part` says which part of the set the pool is, and `flag` how the user spells the options.

    With `half_of`, the pool has half of each class of that set, and the message counts the user's own images.
    """
    where = f"{part} of {pool.own_name}" if part else pool.own_name
    if len(pool.classes) < sampling.ways:
        way_out = f"Lower {flag}ways to {len(pool.classes)}, or add" if len(pool.classes) > 1 else "Add"
        raise InputError(
            f"{where} has {len(pool.classes)} classes; {sampling.ways} ways need {sampling.ways}. {way_out} classes."
        )
    name, smallest, needed = (
        pool.classes[pool.counts.argmin()],
        int(pool.counts.min()),
        sampling.images_needed,
    )
    if smallest >= needed:
        return
    count, need = smallest, f"{sampling.shots} shots + {needed - sampling.shots} queries need {needed}"
    if half_of is not None:
        count = half_of.counts[half_of.classes.index(name)]
        need += f". Half are set aside for tuning, which leaves {smallest}"
        # Otherwise it is a large group that made the halves uneven.
        if count < 2 * needed:
            need += f", so each class needs {2 * needed}"
    queries = fitting_queries(smallest, sampling)
    way_out = f"Lower {flag}queries to {queries}" if queries else f"Lower {flag}shots and {flag}queries"
    raise InputError(
        f'class "{name}" in {where} has {count} images; {need}.\n'
        f"{way_out}, or add images. For a classifier from a handful of images, use `cdfsl-bench fit`."
    )


def fitting_queries(class_size: int, sampling: Sampling) -> int:
    """The sampling's queries, or as many as a class of this size can serve."""
    per_query = sampling.ways if sampling.query_shares == "dirichlet" else 1
    return max(min(sampling.queries, (class_size - sampling.shots) // per_query), 0)


def draw_episodes(
    labels: np.ndarray, sampling: Sampling, stream: int = 0, groups: np.ndarray | None = None
) -> Episodes:
    return Episodes.joined(stream_episodes(labels, sampling, stream, groups))


def stream_episodes(
    labels: np.ndarray, sampling: Sampling, stream: int = 0, groups: np.ndarray | None = None
) -> Iterator[Episodes]:
    """In chunks, so that memory does not grow with their number. Fewer episodes are a prefix of more.

    Each `stream` is an independent draw. `groups` counts where the sampling keeps them apart.
    """
    ways, shots, queries, taken = sampling.ways, sampling.shots, sampling.queries, sampling.images_needed
    members = np.argsort(labels, kind="stable").astype(np.int32)
    counts = np.unique(labels, return_counts=True)[1]
    starts = (np.cumsum(counts) - counts).astype(np.int32)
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
        if sampling.groups == "apart":
            assert groups is not None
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
        yield Episodes(
            np.ascontiguousarray(picked[..., :shots]), query.reshape(size, -1), answers.reshape(size, -1)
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

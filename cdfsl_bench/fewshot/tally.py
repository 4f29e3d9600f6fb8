"""From the guesses for some queries to the figures of a result."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, episodes_digest, episodes_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Result, Scores

# Episodes that are fine-tuned in one go, between reports of progress.
CHUNK_EPISODES = 10


def percent(correct: np.ndarray) -> np.ndarray:
    """Each episode's accuracy."""
    return (correct.mean(axis=-1) * 100).astype(np.float32)


class Tally:
    """Takes episodes in chunks, and keeps one number for each episode and one for each pair of classes that met."""

    def __init__(self, pool: ImageSet) -> None:
        self._pool = pool
        self._percents: list[np.ndarray] = []
        # By true class * classes + guessed class. A full matrix of 20,000 classes would take 3 GB.
        self._pairs: Counter[int] = Counter()
        # The supports and queries of all episodes, and the time that their guesses took.
        self.supports, self.queries, self.seconds = 0, 0, 0.0

    def add(self, episodes: Episodes, guesses: np.ndarray) -> None:
        """guesses: (episodes, queries), the way that each query was given"""
        classes = self._pool.labels[episodes.support[..., 0]].astype(np.int64)
        true, guessed = (np.take_along_axis(classes, ways, axis=1) for ways in (episodes.answers, guesses))
        pairs, counts = np.unique(true * len(self._pool.classes) + guessed, return_counts=True)
        self._pairs.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))
        self.supports += episodes.support.size
        self.queries += episodes.query.size
        self._percents.append(percent(guesses == episodes.answers))

    def episodes(self) -> np.ndarray:
        return np.concatenate(self._percents)

    def confusion(self) -> dict[str, dict[str, int]]:
        names = self._pool.classes
        matrix: dict[str, dict[str, int]] = {}
        for pair, count in sorted(self._pairs.items()):
            true, guessed = divmod(pair, len(names))
            matrix.setdefault(names[true], {})[names[guessed]] = count
        return matrix

    def per_class(self) -> dict[str, float]:
        return {name: 100 * row.get(name, 0) / sum(row.values()) for name, row in self.confusion().items()}


def count_episodes(method: Method, protocol: Protocol) -> int:
    assert method.finetune is not None
    return min(method.finetune.episodes or protocol.episodes, protocol.episodes)


class Tuned(NamedTuple):
    """Some fine-tuned episodes: what `Tuner.run` gave, where, and in how many seconds if that is known."""

    guesses: np.ndarray
    environment: dict[str, str]
    seconds: float | None


def finetuned_result(method: Method, pool: ImageSet, protocol: Protocol, chunks: Sequence[Tuned]) -> Result:
    """`chunks` cover the protocol's first episodes, in order."""
    guesses = np.concatenate([each.guesses for each in chunks])
    first, tally, done = protocol.replace(episodes=len(guesses)), Tally(pool), 0
    for episodes in episodes_of(pool, first):
        tally.add(episodes, guesses[done : done + len(episodes), : episodes.query.shape[1]])
        done += len(episodes)
    timed = [each for each in chunks if each.seconds is not None]
    seconds = (
        sum(each.seconds or 0 for each in timed) / sum(len(each.guesses) for each in timed) if timed else None
    )
    return Result(
        method,
        protocol,
        Scores(tally.episodes()),
        episodes_digest(pool, first),
        tally.per_class(),
        chunks[0].environment,
        "fine-tuning on the half-pools' episodes too is not affordable",
        tally.confusion(),
        seconds,
    )

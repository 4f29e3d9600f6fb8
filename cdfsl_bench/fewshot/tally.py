"""From which queries were right to the figures of a result."""

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes, episodes_digest
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Result, Scores

# Episodes that are fine-tuned in one go, between reports of progress.
CHUNK_EPISODES = 10


def percent(correct: np.ndarray) -> np.ndarray:
    """Each episode's accuracy."""
    return (correct.mean(axis=-1) * 100).astype(np.float32)


class Tally:
    """Takes episodes in chunks, and keeps one number for each episode and two for each class."""

    def __init__(self, pool: ImageSet) -> None:
        self._pool = pool
        self._percents: list[np.ndarray] = []
        self._asked, self._right = np.zeros((2, len(pool.classes)), np.int64)

    def add(self, episodes: Episodes, correct: np.ndarray) -> None:
        labels = self._pool.labels[episodes.query]
        self._asked += np.bincount(labels.ravel(), minlength=len(self._asked))
        self._right += np.bincount(labels[correct], minlength=len(self._asked))
        self._percents.append(percent(correct))

    def episodes(self) -> np.ndarray:
        return np.concatenate(self._percents)

    def per_class(self) -> dict[str, float]:
        counts = zip(self._pool.classes, self._right, self._asked, strict=True)
        return {name: float(100 * right / asked) for name, right, asked in counts if asked}


def count_episodes(method: Method, protocol: Protocol) -> int:
    assert method.finetune is not None
    return min(method.finetune.episodes or protocol.episodes, protocol.episodes)


def finetuned_result(
    method: Method, pool: ImageSet, protocol: Protocol, correct: np.ndarray, environment: dict[str, str]
) -> Result:
    """`correct` is what `finetune_episodes` gave for the protocol's first episodes."""
    first, tally = protocol.replace(episodes=len(correct)), Tally(pool)
    tally.add(draw_episodes(pool.labels, first, groups=pool.groups), correct)
    reason = "fine-tuning on 9,600 more half-pool episodes is not affordable"
    scores, digest = Scores(tally.episodes()), episodes_digest(pool, first)
    return Result(method, protocol, scores, digest, tally.per_class(), environment, reason)

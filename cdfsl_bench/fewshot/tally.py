"""From which queries were right to the figures of a result."""

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Result, Scores

# Episodes that are fine-tuned in one go, between reports of progress.
CHUNK_EPISODES = 10


def percent(correct: np.ndarray) -> np.ndarray:
    """Each episode's accuracy."""
    return (correct.mean(axis=-1) * 100).astype(np.float32)


def per_class_accuracy(correct: np.ndarray, episodes: Episodes, pool: ImageSet) -> dict[str, float]:
    labels = pool.labels[episodes.query].ravel()
    asked = np.bincount(labels, minlength=len(pool.classes))
    right = np.bincount(labels[correct.ravel()], minlength=len(pool.classes))
    return {
        name: float(100 * right[label] / asked[label])
        for label, name in enumerate(pool.classes)
        if asked[label]
    }


def count_episodes(method: Method, protocol: Protocol) -> int:
    assert method.finetune is not None
    return min(method.finetune.episodes or protocol.episodes, protocol.episodes)


def finetuned_result(
    method: Method, pool: ImageSet, protocol: Protocol, correct: np.ndarray, environment: dict[str, str]
) -> Result:
    """`correct` is what `finetune_episodes` gave for the protocol's first episodes."""
    episodes = draw_episodes(pool.labels, protocol.replace(episodes=len(correct)))
    per_class = per_class_accuracy(correct, episodes, pool)
    reason = "fine-tuning on 9,600 more half-pool episodes is not affordable"
    return Result(
        method, protocol, Scores(percent(correct)), episodes.digest(pool), per_class, environment, reason
    )

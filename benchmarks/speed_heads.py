"""What the width of `multi-block` costs each head, beside the last CLS token."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.speed_baselines import seconds_of
from cdfsl_bench.fewshot.episodes import Episodes, draw_episodes
from cdfsl_bench.fewshot.scoring import EpisodeScorer
from cdfsl_bench.heads import HEADS
from cdfsl_bench.heads.head import Head
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import EPISODES_PER_HALF, HALVES

IMAGES, CLASSES, DIM, PARTS = 1000, 10, 384, 5
# As many as one result has. `tim` costs the same for each episode, so it is timed on fewer.
EPISODES, TIM_EPISODES, CHECKED_EPISODES = 2000 + HALVES * EPISODES_PER_HALF, 300, 50


class Cost(NamedTuple):
    narrow_seconds: float
    wide_seconds: float
    percent_same: float


def head_costs(device: torch.device) -> Iterator[tuple[str, Cost]]:
    """The time does not depend on the features' values, so they are noise around each class's centre."""
    random, labels = np.random.default_rng(0), np.arange(IMAGES) % CLASSES
    points = (
        1
        + 0.15 * random.normal(size=(CLASSES, PARTS * DIM))[labels]
        + random.normal(size=(IMAGES, PARTS * DIM))
    )
    wide = torch.nn.functional.normalize(torch.tensor(points, dtype=torch.float32, device=device))
    narrow = wide[:, :DIM].contiguous()
    for name, head in HEADS.items():
        if head.names_only:
            continue
        episodes = draw_episodes(labels, Sampling(episodes=TIM_EPISODES if name == "tim" else EPISODES))
        checked = episodes[:CHECKED_EPISODES]
        plain = head(wide[checked.support], wide[checked.query]).argmax(dim=-1).cpu().numpy()
        same = EpisodeScorer(wide, head, episodes.query.size).guesses(checked) == plain
        yield name, Cost(_seconds(narrow, head, episodes), _seconds(wide, head, episodes), 100 * same.mean())


def _seconds(features: torch.Tensor, head: Head, episodes: Episodes) -> float:
    return min(
        seconds_of(lambda: EpisodeScorer(features, head, episodes.query.size)(episodes)) for _ in range(2)
    )

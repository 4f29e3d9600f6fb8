"""Which images to label next: those that raise the pool's coverage most (MaxHerding; Bae et al., 2024).

An image's coverage is its largest exp(-distance²) to a labelled one. Once there is a classifier, each image counts by
the square of its rank in that classifier's doubt, after Uncertainty Herding (Bae et al., 2025).
"""

import numpy as np
import torch
from torch import Tensor

# All pairs would cost the square of a pool's size, so this many stand for the pool, and this many may be picked.
SAMPLED = 3000
MOST_PICKS = 1000


def pick_images(
    points: Tensor,
    count: int,
    groups: np.ndarray,
    allowed: np.ndarray,
    labelled: Tensor,
    doubt: Tensor | None,
) -> list[int]:
    """The best first, and at most one of a group.

    points: (images, dim) unit vectors; allowed: a mask of those that may be picked; labelled: (labels, dim)
    """
    random = np.random.default_rng(len(labelled))
    pool, candidates = random.permutation(len(points))[:SAMPLED], random.permutation(np.flatnonzero(allowed))
    # Each group's first image comes before any second one, so that a large group cannot crowd out the others.
    firsts = np.isin(np.arange(len(candidates)), np.unique(groups[candidates], return_index=True)[1])
    candidates = np.concatenate([candidates[firsts], candidates[~firsts]])[:SAMPLED]
    weights = torch.ones(len(pool))
    if doubt is not None:
        weights = (doubt[pool].argsort().argsort() + 1).div(len(pool)).square()
    covered = _closeness(labelled, points[pool]).amax(dim=0) if len(labelled) else torch.zeros(len(pool))
    # How much more of each pool image each candidate would cover.
    more = _closeness(points[candidates], points[pool]).sub_(covered).clamp_(min=0)
    is_open, picked = torch.ones(len(candidates), dtype=torch.bool), list[int]()
    while len(picked) < count and is_open.any():
        best = int((more @ weights).where(is_open, -1).argmax())
        picked.append(int(candidates[best]))
        is_open &= torch.from_numpy(groups[candidates] != groups[picked[-1]])
        more.sub_(more[best].clone()).clamp_(min=0)
    return picked


def _closeness(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).sub_(1).mul_(2).exp_()

"""The classifier of a round: `lda` on the labels so far."""

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.heads import HEADS

FOLDS = 10
NO_CLASS = -1


def logits_from(examples: Tensor, labels: np.ndarray, classes: int, points: Tensor) -> Tensor:
    """(points, classes). A class without an example gets minus infinity."""
    present = np.unique(labels)
    logits = points.new_full((len(points), classes), -torch.inf)
    if len(present):
        members = torch.from_numpy(present[:, None] == labels).to(examples)
        logits[:, present] = HEADS["lda"].fitted(examples, members / members.sum(dim=1, keepdim=True))(points)
    return logits


def held_out_logits(
    examples: Tensor, labels: np.ndarray, classes: int, asked: np.ndarray, groups: np.ndarray
) -> Tensor:
    """For the examples at the indices `asked`, each from a classifier that has not seen its group."""
    fold_of = np.unique(groups[asked], return_inverse=True)[1] % FOLDS
    logits = examples.new_empty(len(asked), classes)
    for fold in np.unique(fold_of):
        tested = asked[fold_of == fold]
        rest = ~np.isin(groups, groups[tested])
        logits[torch.from_numpy(fold_of == fold)] = logits_from(
            examples[np.flatnonzero(rest)], labels[rest], classes, examples[tested]
        )
    return logits


def doubt_of(logits: Tensor) -> Tensor | None:
    """Higher where the two best classes are closer. None until two classes have an example."""
    if logits[:1].isfinite().sum() < 2:
        return None
    best = logits.topk(2).values
    return best[:, 1] - best[:, 0]

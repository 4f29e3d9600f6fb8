"""Unlabelled images that lie far from every label, and so may be of classes that a classifier lacks.

Under the unlabelled metric, the images of a class gather. So a new class of the same kind of picture shows here,
where `unfamiliar` passes it.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

# Of the labelled images: the share that lies further from the rest of its class than a stray does from any class.
FAR_SHARE = 0.1


def find_strays(labelled: Tensor, labels: np.ndarray, groups: np.ndarray, pool: Tensor) -> Tensor | None:
    """A mask of the pool. None where no class has two groups, which leaves nothing to measure by.

    labelled, pool: (images, dim) unit vectors
    """
    cells = np.unique([labels, groups], axis=1, return_inverse=True)[1].ravel()
    of_class, of_cell = (
        torch.zeros_like(labelled[: each.max() + 1]).index_add_(0, torch.from_numpy(each), labelled)
        for each in (labels, cells)
    )
    tested = np.flatnonzero(np.bincount(labels)[labels] > np.bincount(cells)[cells])
    if not len(tested):
        return None
    rest = normalize(of_class[labels[tested]] - of_cell[cells[tested]])
    usual = (labelled[tested] * rest).sum(dim=1).quantile(FAR_SHARE)
    return (pool @ normalize(of_class).T).amax(dim=1) < usual

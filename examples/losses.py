"""A training loss: `training_loss: "losses:contrastive"`."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize


def contrastive(
    backbone: Callable[[Tensor], Tensor], classifier: nn.Linear, images: Tensor, labels: Tensor
) -> Tensor:
    """Cross-entropy, plus a pull between the batch's images of one class.

    backbone: images to the (batch, dim) `last` feature, with this step's blocks abandoned
    images: (batch, size, size, 3) fp32 from 0 to 255, augmented; labels: (batch,)
    """
    features = backbone(images)
    points = normalize(features, dim=-1)
    closeness = (points @ points.T / 0.1).fill_diagonal_(-1e4).log_softmax(dim=-1)
    pairs = (labels[:, None] == labels).fill_diagonal_(False)
    pull = -(closeness * pairs).sum() / pairs.sum().clamp(min=1)
    return cross_entropy(classifier(features), labels) + 0.5 * pull

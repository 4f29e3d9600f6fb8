"""What a classifier says about one image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    """`nearest` is the most similar labelled image, by its path within the set that was fitted on.

    `unfamiliar` says that the image is unlike all labelled ones, so that its label should not be trusted.
    """

    image: str
    label: str
    probability: float
    nearest: str
    nearest_label: str
    probabilities: dict[str, float]
    unfamiliar: bool

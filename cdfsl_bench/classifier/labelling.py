"""A fitted classifier at work: pixels to predictions, a chunk at a time, so that memory stays flat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from cdfsl_bench.classifier.familiarity import Familiarity, fit_familiarity, views_of
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.linear import logits_of, nearest_finder
from cdfsl_bench.encoder.base import Request, join
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import DTYPES, native_precision

_CHUNK = 256

Progress = Callable[[int, int], object]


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


class Labelled(NamedTuple):
    """One chunk of images. Each array has a row for each."""

    features: np.ndarray
    shares: np.ndarray
    nearest: np.ndarray
    unfamiliar: np.ndarray


class Labeller:
    def __init__(self, fitted: Fitted, device: torch.device) -> None:
        self.fitted, self.device = fitted, device

    def predictions(
        self, names: Sequence[str], pixels: Iterable[np.ndarray], progress: Progress
    ) -> Iterator[Prediction]:
        header, remaining = self.fitted.header, iter(names)
        classes = header.report.classes
        for chunk in self.chunks(pixels, len(names), progress):
            for shares, nearest, unfamiliar in zip(
                chunk.shares, chunk.nearest, chunk.unfamiliar, strict=True
            ):
                yield Prediction(
                    next(remaining),
                    classes[shares.argmax()],
                    float(shares.max()),
                    header.example_names[nearest],
                    classes[header.example_labels[nearest]],
                    dict(zip(classes, shares.tolist(), strict=True)),
                    bool(unfamiliar),
                )

    def chunks(self, pixels: Iterable[np.ndarray], total: int, progress: Progress) -> Iterator[Labelled]:
        """pixels: (size, size, 3) uint8 each"""
        fitted, method, remaining = self.fitted, self.fitted.header.method, iter(pixels)
        views = views_of(method) if fitted.familiarity else [method]
        request = Request.of(method, [part for view in views for part in view.parts])
        for first in range(0, total, _CHUNK):
            pooled = self._extractor.pooled(np.stack(list(islice(remaining, _CHUNK))), request)
            points = join(pooled, method)
            features = (fitted.metric(points) if fitted.metric else points).cpu().numpy()
            progress(first + len(features), total)
            yield Labelled(
                features,
                softmax(fitted.header.calibration * logits_of(fitted.head, features), axis=1),
                self._find_nearest(features),
                self._familiarity.unfamiliar([join(pooled, view) for view in views]),
            )

    @cached_property
    def _familiarity(self) -> Familiarity:
        """Format 1 has none, and no groups. Its one view is the feature, in which copies are equal."""
        examples = self.fitted.examples
        return self.fitted.familiarity or fit_familiarity(
            [torch.tensor(examples)], np.unique(examples, axis=0, return_inverse=True)[1].ravel()
        )

    @cached_property
    def _find_nearest(self) -> Callable[[np.ndarray], np.ndarray]:
        return nearest_finder(self.fitted.head, self.fitted.examples)

    @cached_property
    def _extractor(self) -> Extractor:
        # The file may have come from a machine that has bf16 to one that would emulate it.
        method = self.fitted.header.method
        precision = native_precision(self.device) if method.precision == "bf16" else "fp32"
        return Extractor(
            self.fitted.weights.build(method.backbone.image_size), self.device, DTYPES[precision]
        )

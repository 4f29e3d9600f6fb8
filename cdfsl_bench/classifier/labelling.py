"""A fitted classifier at work: pixels to predictions, a chunk at a time, so that memory stays flat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from cdfsl_bench.classifier.familiarity import Familiarity, fit_familiarity, views_of
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.linear import logits_of, nearest_finder
from cdfsl_bench.data.decode import to_pixels
from cdfsl_bench.data.files import UnreadableError
from cdfsl_bench.encoder.base import Pooled, Request, join
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import DTYPES, native_precision
from cdfsl_bench.encoder.speedups import has_onednn
from cdfsl_bench.fewshot.placing import place
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.prediction import Prediction

_CHUNK = 256

Progress = Callable[[int, int], object]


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

    def predict_files(self, files: Sequence[tuple[str, bytes]]) -> list[Prediction]:
        """Each is a name and a content. All are decoded first, so a bad one costs no work of the network."""
        header, pixels = self.fitted.header, []
        for name, content in files:
            try:
                pixels.append(to_pixels(content, header.bit_depth, header.preprocessing))
            except UnreadableError as error:
                raise InputError(f"cannot read {name}: {error}.") from None
        return list(self.predictions([name for name, _ in files], pixels, lambda *_: None))

    def chunks(self, pixels: Iterable[np.ndarray], total: int, progress: Progress) -> Iterator[Labelled]:
        """pixels: (size, size, 3) uint8 each"""
        fitted, method, remaining = self.fitted, self.fitted.header.method, iter(pixels)
        for first in range(0, total, _CHUNK):
            pooled = self._extractor.pooled(np.stack(list(islice(remaining, _CHUNK))), self.request)
            features = place(pooled, method, fitted.metric, fitted.text).cpu().numpy()
            progress(first + len(features), total)
            yield Labelled(
                features,
                softmax(fitted.header.calibration * logits_of(fitted.head, features), axis=1),
                self._find_nearest(features),
                self.unfamiliar(pooled).numpy(),
            )

    def shares(self, pixels: np.ndarray) -> np.ndarray:
        """(images, size, size, 3) to (images, classes)"""
        return np.concatenate([each.shares for each in self.chunks(pixels, len(pixels), lambda *_: None)])

    def unfamiliar(self, pooled: Pooled) -> Tensor:
        return self.familiarity.unfamiliar([join(pooled, view) for view in self._views])

    @cached_property
    def request(self) -> Request:
        return Request.of(self.fitted.header.method, [part for view in self._views for part in view.parts])

    @cached_property
    def _views(self) -> list[Method]:
        method = self.fitted.header.method
        return views_of(method) if self.fitted.familiarity else [method]

    @cached_property
    def familiarity(self) -> Familiarity:
        """Format 1 has none, and no groups. Its one view is the feature, in which copies are equal."""
        examples = self.fitted.examples
        return self.fitted.familiarity or fit_familiarity(
            [torch.tensor(examples)], np.unique(examples, axis=0, return_inverse=True)[1].ravel()
        )

    @cached_property
    def _find_nearest(self) -> Callable[[np.ndarray], np.ndarray]:
        text = self.fitted.text
        return nearest_finder(self.fitted.head, self.fitted.examples, len(text.classes) if text else 0)

    @cached_property
    def _extractor(self) -> Extractor:
        # The file may have come to a machine that lacks its precision, or would emulate it.
        method = self.fitted.header.method
        has = {"fp32": True, "bf16": native_precision(self.device) == "bf16", "int8": has_onednn(self.device)}
        precision = method.precision if has[method.precision] else "fp32"
        return Extractor(
            self.fitted.weights.build(method.backbone.image_size), self.device, DTYPES[precision]
        )

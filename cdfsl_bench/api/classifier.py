"""A classifier for your own images: fit it, keep it in one file, and label new images with it."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import softmax

from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitted import FitReport, Fitted
from cdfsl_bench.classifier.linear import logits_of, nearest_examples
from cdfsl_bench.data import ImageSet, find_images, open_data, preprocess, read_image
from cdfsl_bench.data.threads import in_threads
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import DTYPES, native_precision, pick_device
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method

if TYPE_CHECKING:
    from cdfsl_bench.api.stored import StoredRow

_CHUNK = 256
_DAMAGED_NAMED = 10

Progress = Callable[[int, int], object]


@dataclass(frozen=True)
class Prediction:
    """`nearest` is the most similar labelled image, by its path within the set that was fitted on."""

    image: str
    label: str
    probability: float
    nearest: str
    nearest_label: str
    probabilities: dict[str, float]


class Classifier:
    """Made by `Classifier.fit` or `Classifier.load`."""

    def __init__(self, fitted: Fitted, device: str = "auto") -> None:
        self._fitted = fitted
        self._device = pick_device(device)

    @classmethod
    def fit(
        cls,
        data: str | Path,
        *,
        search: bool = False,
        crop: bool = False,
        workdir: str | Path | None = None,
        db: str | None = None,
        progress: Progress = lambda done, total: None,
        **method: Any,
    ) -> Self:
        """`method` takes the other flags as keywords, such as `image_size=112, tau={11: 0}` or `from_sweep="tau"`."""
        # Predicting needs neither the store nor scikit-learn, which take seconds to import.
        from cdfsl_bench.api.method import choose_method
        from cdfsl_bench.classifier.fitting import check_images, check_method, fit_classifier

        folder, db = find_places(workdir, db)
        images = open_data(Data.taken_from(method, data=str(data)), folder, every_split=True)
        check_images(images, search)
        choice = choose_method(method, folder, db)
        check_method(choice.method)
        # Whether a copy of a benchmark set is the standard one does not matter to a classifier.
        notes = [note for note in images.notes if not note.startswith("non-standard copy")]
        notes += _tuning_notes(choice.origin, images, folder) if choice.origin else []
        fitted = fit_classifier(
            choice.method,
            images,
            folder,
            choice.device,
            search=search,
            crop=crop,
            notes=notes,
            progress=progress,
        )
        return cls(fitted, choice.device.type)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "auto") -> Self:
        return cls(Fitted.load(Path(path)), device)

    def save(self, path: str | Path) -> None:
        self._fitted.save(Path(path))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.report.classes

    @property
    def method(self) -> Method:
        return self._fitted.header.method

    @property
    def report(self) -> FitReport:
        return self._fitted.header.report

    def predict(
        self,
        images: str | Path | Iterable[str | Path],
        *,
        skip_damaged: bool = False,
        progress: Progress = lambda done, total: None,
    ) -> list[Prediction]:
        """Label files, and the images at any depth in folders, in the order given.

        With `skip_damaged`, an unreadable file gives a warning in place of a prediction.
        """
        given = [images] if isinstance(images, str | Path) else images
        paths = _readable([path for each in given for path in find_images([Path(each)])], skip_damaged)
        header, predictions = self._fitted.header, list[Prediction]()
        decoded = in_threads(
            lambda path: preprocess(read_image(path, header.bit_depth), header.preprocessing), paths
        )
        for first in range(0, len(paths), _CHUNK):
            predictions += self._label(paths[first : first + _CHUNK], np.stack(list(islice(decoded, _CHUNK))))
            progress(len(predictions), len(paths))
        return predictions

    def _label(self, paths: list[Path], pixels: np.ndarray) -> list[Prediction]:
        header, head = self._fitted.header, self._fitted.head
        points, metric = self._extractor.features(pixels, self.method), self._fitted.metric
        features = (metric(points) if metric else points).cpu().numpy()
        shares = softmax(header.calibration * logits_of(head, features), axis=1)
        return [
            Prediction(
                str(path),
                self.classes[share.argmax()],
                float(share.max()),
                header.example_names[nearest],
                self.classes[header.example_labels[nearest]],
                dict(zip(self.classes, share.tolist(), strict=True)),
            )
            for path, share, nearest in zip(
                paths, shares, nearest_examples(head, features, self._fitted.examples), strict=True
            )
        ]

    @cached_property
    def _extractor(self) -> Extractor:
        # The file may have come from a machine that has bf16 to one that would emulate it.
        precision = native_precision(self._device) if self.method.precision == "bf16" else "fp32"
        encoder = self._fitted.weights.build(self.method.backbone.image_size)
        return Extractor(encoder, self._device, DTYPES[precision])


def _readable(paths: list[Path], skip_damaged: bool) -> list[Path]:
    """Decoding costs little beside the network, so a bad file is found before any work can be lost."""

    def problem_of(path: Path) -> str | None:
        try:
            read_image(path)
        except InputError as error:
            return str(error)
        return None

    problems = list(in_threads(problem_of, paths))
    found = [problem for problem in problems if problem]
    if found and (not skip_damaged or len(found) == len(paths)):
        lines = [f"{len(found):,} of the {len(paths):,} images cannot be used:", *found[:_DAMAGED_NAMED]]
        way_out = ", or add --skip-damaged to leave them out" if len(found) < len(paths) else ""
        raise InputError("\n  ".join(lines) + f"\nReplace them{way_out}.")
    for problem in found:
        warnings.warn(f"skipped: {problem}", stacklevel=3)
    return [path for path, problem in zip(paths, problems, strict=True) if not problem]


def _tuning_notes(origin: "StoredRow", images: ImageSet, workdir: Workdir) -> list[str]:
    seen, unchecked = origin.seen(images, workdir)
    notes = [
        f"{origin.reference} was tuned on {place}, which has changed or gone. If these images come from it, "
        "the cross-validated accuracy is too high."
        for place in unchecked
    ]
    if seen.any():
        notes.append(
            f"{origin.reference} was tuned on these images ({seen.sum():,} of the {len(images):,} were open to "
            "its search), so the cross-validated accuracy is too high. Quote the sweep's own figure."
        )
    return notes

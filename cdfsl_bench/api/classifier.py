"""A classifier for your own images: fit it, keep it in one file, and label new images with it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.inputs import Given, decoded
from cdfsl_bench.classifier.labelling import Labeller, Prediction, Progress
from cdfsl_bench.classifier.recipes import Recipe
from cdfsl_bench.classifier.reports import FitReport, ScoreReport
from cdfsl_bench.classifier.scoring import score_classifier
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.encoder.hardware import pick_device
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import BACKBONE_OPTIONS

if TYPE_CHECKING:
    from cdfsl_bench.api.stored import StoredRow


class Classifier:
    """Made by `Classifier.fit` or `Classifier.load`."""

    def __init__(self, fitted: Fitted, device: str = "auto") -> None:
        self._fitted = fitted
        self._labeller = Labeller(fitted, pick_device(device))

    @classmethod
    def fit(
        cls,
        data: str | Path,
        *,
        search: bool = False,
        crop: bool = False,
        scale_channels: bool = False,
        workdir: str | Path | None = None,
        db: str | None = None,
        progress: Progress = lambda done, total: None,
        **method: Any,
    ) -> Self:
        """`method` takes the other flags as keywords, such as `image_size=112, tau={11: 0}` or `from_sweep="tau"`.

        Where they name no more than a backbone, the feature and head are chosen by cross-validation.
        """
        # Predicting needs neither the store nor scikit-learn, which take seconds to import.
        from cdfsl_bench.api.method import choose_method
        from cdfsl_bench.classifier.fitting import check_images, check_method, fit_classifier

        folder, db = find_places(workdir, db)
        images = _open(Data.taken_from(method, data=str(data)), folder)
        check_images(images, search)
        choice = choose_method(method, folder, db)
        check_method(choice.method)
        notes = [*images.notes, *(_tuning_notes(choice.origin, images, folder) if choice.origin else [])]
        named = {name for name, value in method.items() if value not in (None, {})}
        fitted = fit_classifier(
            Recipe(choice.method, scale_channels),
            images,
            folder,
            choice.device,
            choose=named <= {*BACKBONE_OPTIONS, "device"} and not scale_channels,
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
        images: Given | Iterable[Given],
        *,
        skip_damaged: bool = False,
        progress: Progress = lambda done, total: None,
    ) -> list[Prediction]:
        """Label files, the images at any depth in folders, PIL images, arrays and files' bytes, in the order given.

        With `skip_damaged`, an unreadable image gives a warning in place of a prediction.
        """
        header = self._fitted.header
        with decoded(images, header.bit_depth, header.preprocessing, skip_damaged) as (names, pixels):
            return list(self._labeller.predictions(names, pixels, progress))

    def score(
        self,
        data: str | Path,
        *,
        split: str | None = None,
        reroot: str | None = None,
        skip_damaged: bool = False,
        workdir: str | Path | None = None,
        progress: Progress = lambda done, total: None,
    ) -> ScoreReport:
        """The accuracy on a labelled set. Images that the classifier was fitted on are left out."""
        folder, _ = find_places(workdir, None)
        wanted = Data.checked(
            {"data": str(data), "split": split, "reroot": reroot, "skip_damaged": skip_damaged}
        )
        return score_classifier(self._labeller, _open(wanted, folder), folder.cache, progress)


def _open(data: Data, workdir: Workdir) -> ImageSet:
    images = open_data(data, workdir, every_split=True)
    # Whether a copy of a benchmark set is the standard one does not matter to a classifier.
    return replace(
        images, notes=tuple(note for note in images.notes if not note.startswith("non-standard copy"))
    )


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

"""A classifier for your own images: fit it, keep it in one file, and label new images with it."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.inputs import Given, decoded
from cdfsl_bench.classifier.labelling import Labeller, Progress
from cdfsl_bench.classifier.onnx_file import save_onnx
from cdfsl_bench.classifier.recipes import Wanted
from cdfsl_bench.classifier.reports import FitReport, ScoreReport
from cdfsl_bench.classifier.scoring import score_classifier
from cdfsl_bench.classifier.unlabelled import TooFewError, open_pool
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.data.names import prompts_of, unnamed_classes
from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.encoder.hardware import pick_device
from cdfsl_bench.labels.counting import Counts, count_pool
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.prediction import Prediction
from cdfsl_bench.records.seen import joined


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
        unlabelled: str | Path | None = None,
        use_unlabelled: bool = False,
        contact_sheet: str | Path | None = None,
        search: bool = False,
        crop: bool = False,
        scale_channels: bool | None = None,
        workdir: str | Path | None = None,
        db: str | None = None,
        progress: Progress = lambda done, total: None,
        **method: Any,
    ) -> Self:
        """`method` takes the other flags as keywords, such as `image_size=112, tau={11: 0}` or `from_sweep="tau"`.

        The feature and the head are chosen by cross-validation, unless they are named. So is the backbone, if `model`
        is a list, and whether to use the `unlabelled` images. `contact_sheet` names a PNG to draw the suspects in.
        """
        # Predicting needs neither the store nor scikit-learn, which take seconds to import.
        from cdfsl_bench.api.method import choose_method
        from cdfsl_bench.classifier.fitting import check_images, check_method, fit_classifier

        folder, db = find_places(workdir, db)
        reading = Data.taken_from(method, data=str(data))
        images = _open(reading, folder)
        check_images(images, search)
        if use_unlabelled and unlabelled is None and not images.unlabelled:
            raise InputError("--use-unlabelled needs the images. Add --unlabelled DATA.")
        choices = [choose_method(method | {"model": model}, folder, db) for model in _models(method)]
        for choice in choices:
            check_method(choice.method)
        if choice.origin:
            _, images = choice.origin.named(reading, images)
        if reading.names or reading.template:
            prompts_of(images)
            max((each.method.backbone for each in choices), key=lambda each: bool(each.text)).need_text(
                "--names"
            )
        pool = None
        if unlabelled is not None:
            wanted_pool = Data.checked(
                {"data": str(unlabelled), "skip_damaged": reading.skip_damaged, "groups": reading.groups}
            )
            pool = open_pool(wanted_pool, images, folder, progress)
        elif images.unlabelled:
            # A table's rows without a label serve, if they are enough.
            with nullcontext() if use_unlabelled else suppress(TooFewError):
                pool = open_pool(reading, images, folder, progress)
        # A stored row names its feature and head, and has no scaling.
        from_row = choice.origin is not None
        features, head = (method.get(name) is not None for name in ("features", "head"))
        wanted = [
            Wanted(
                each.method,
                fixes_features=features or from_row,
                fixes_head=head or from_row,
                scale_channels=bool(scale_channels) if from_row else scale_channels,
                searches_heads=(features or from_row) and not head,
                unlabelled=pool.metric if pool else None,
                fixes_unlabelled=use_unlabelled,
                names=bool(each.method.backbone.text) and not unnamed_classes(images),
                asks_for_names=bool(reading.names or reading.template),
            )
            for each in choices
        ]
        seen = joined(each.seen for each in choices)
        fitted = fit_classifier(
            wanted, seen, images, pool, folder, choice.device, search=search, crop=crop, progress=progress
        )
        if contact_sheet is not None:
            from cdfsl_bench.analysis import suspects

            Path(contact_sheet).write_bytes(
                suspects.contact_sheet(fitted.header.report.suspects, images, folder.cache)
            )
        return cls(fitted, choice.device.type)

    @classmethod
    def load(cls, path: str | Path, *, device: str = "auto") -> Self:
        return cls(Fitted.load(Path(path)), device)

    def save(self, path: str | Path) -> None:
        self._fitted.save(Path(path))

    def save_onnx(self, path: str | Path) -> None:
        """One file from pixels to probabilities and `unfamiliar`, which needs neither PyTorch nor this package."""
        save_onnx(self._fitted, Path(path))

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
        include_unlabelled: bool = False,
        workdir: str | Path | None = None,
        progress: Progress = lambda done, total: None,
        **reading: Any,
    ) -> ScoreReport:
        """The accuracy on a labelled set. Images, copies and patients that the classifier has seen are left out.

        `reading` takes the flags that say how to read it, such as `split="test"`.
        """
        folder, _ = find_places(workdir, None)
        wanted = Data.checked(reading | {"data": str(data)})
        images, seen = _open(wanted, folder), self._fitted.seen
        if wanted.split and not self._fitted.knows_copies:
            # The fitted images may be in another split, which then names their patients.
            whole = _open(wanted.replace(split=None, skip_damaged=True), folder)
            seen |= seen_by("fit", whole.subset(Matcher(whole, folder).mask(whole, seen)))
        return score_classifier(
            self._labeller, images, seen, folder, progress, include_unlabelled=include_unlabelled
        )

    def count(
        self,
        data: str | Path,
        *,
        checked: str | Path | None = None,
        workdir: str | Path | None = None,
        progress: Progress = lambda done, total: None,
        **reading: Any,
    ) -> Counts:
        """Each class's number of images in `data`. Images that were `checked` at random give an interval.

        In a table that `label` wrote, those are the ones that it drew.
        """
        folder, _ = find_places(workdir, None)
        wanted = Data.checked(reading | {"data": str(data)})
        pool = survey_unlabelled(wanted, folder).usable(wanted)
        if checked is None:
            return count_pool(self._labeller, pool, None, folder, progress)
        sample = _open(Data(data=str(checked), skip_damaged=wanted.skip_damaged), folder)
        return count_pool(self._labeller, pool, sample, folder, progress)


def _models(method: dict[str, Any]) -> list[Any]:
    named = method.get("model")
    models = list(dict.fromkeys(named)) if isinstance(named, list | tuple) else [named]
    if len(models) > 1 and method.get("checkpoint"):
        raise InputError("--checkpoint holds the weights of one model. Give one --model with it.")
    return models or [None]


def _open(data: Data, workdir: Workdir) -> ImageSet:
    images = open_data(data, workdir, every_split=True).as_said()
    # Whether a copy of a benchmark set is the standard one does not matter to a classifier.
    notes = tuple(note for note in images.notes if not note.startswith("non-standard copy"))
    return replace(images, notes=notes + images.split_notes())

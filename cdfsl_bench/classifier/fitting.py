"""From a method and a labelled set to a fitted classifier."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitted import FitReport, Fitted, Header, SearchReport
from cdfsl_bench.classifier.linear import fit_head
from cdfsl_bench.classifier.validation import Candidate, Validation
from cdfsl_bench.data import ImageSet
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.progress import advancing
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import INDUCTIVE_HEADS, Adjustment, Method
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.weights.library import method_weights

# Factors on the method's own temperatures: for every block but the last, and for the last.
TAU_PRESETS = ((1, 1), (1, 0.5), (1, 0), (1.2, 1), (1.2, 0))


def check_method(method: Method) -> None:
    heads = f"Use --head with one of: {', '.join(INDUCTIVE_HEADS)}."
    if method.finetune:
        raise InputError(
            "this method fine-tunes on each episode, which a classifier cannot. Choose a row without `finetune`."
        )
    if method.hook:
        raise InputError(
            f'a classifier file holds no code, so it cannot use the hook "{method.hook.name}". Leave it out.'
        )
    if isinstance(method.head, Plugin):
        raise InputError(f'a classifier file holds no code, so it cannot use "{method.head.name}". {heads}')
    if method.transductive:
        raise InputError(
            f'the head "{method.head}" needs all queries at once, but a classifier labels each image on its '
            f"own. {heads}"
        )


def check_images(images: ImageSet, search: bool) -> None:
    if len(images.classes) < 2:
        raise InputError(f'{images.name} has only the class "{images.classes[0]}". Add a second class.')
    independent = np.bincount(np.unique([images.labels, images.groups], axis=1)[0])
    smallest, needed = independent.argmin(), 3 if search else 2
    if independent[smallest] < needed:
        count, groups = images.counts[smallest], independent[smallest]
        has = f"{count} image(s)"
        if groups < count:
            has += f", but copies and images of one patient or lesion count once, which leaves {groups}"
        raise InputError(
            f'class "{images.classes[smallest]}" in {images.name} has {has}; '
            f"{'nested ' if search else ''}cross-validation needs {needed}. "
            f"Add images{', or leave out --search' if groups == 2 else ''}."
        )


def fit_classifier(
    method: Method,
    images: ImageSet,
    workdir: Workdir,
    device: torch.device,
    *,
    search: bool,
    crop: bool,
    notes: Sequence[str],
    progress: Callable[[int, int], object],
) -> Fitted:
    preprocessing = Preprocessing(size=method.backbone.image_size, crop=crop)
    adjustments = (
        _presets(method)
        if search and method.backbone.kind == "vit" and not method.metric
        else [method.adjustment]
    )
    heads = dict.fromkeys([str(method.head), *(INDUCTIVE_HEADS if search else ())])
    evaluator = Evaluator(workdir, device, advance=advancing(progress, len(images) * len(adjustments)))
    methods, candidates = [], []
    for adjustment in adjustments:
        adjusted = method.replace(adjustment=adjustment)
        features = evaluator.features(adjusted, images, preprocessing).cpu().numpy()
        methods += [adjusted.replace(head=head) for head in heads]
        candidates += [Candidate(head, features) for head in heads]

    validation = Validation(images.labels, images.groups, len(images.classes))
    verdict = validation.search(candidates) if search else None
    chosen = verdict.best if verdict and verdict.real else 0
    head, features = candidates[chosen]
    held_out = validation.held_out(candidates[chosen])
    report = _report(images, validation, verdict.logits if verdict and verdict.real else held_out)
    searched = verdict and SearchReport(
        candidates=len(candidates),
        best=describe(methods[verdict.best]),
        gain=verdict.gain,
        p_value=verdict.p_value,
        kept=verdict.real,
    )
    header = Header(
        method=methods[chosen],
        preprocessing=preprocessing,
        bit_depth=images.bit_depth,
        calibration=validation.calibrate(held_out)[0],
        example_names=tuple(images.paths.tolist()),
        example_labels=tuple(images.labels.tolist()),
        report=report.replace(search=searched, notes=tuple(notes)),
    )
    fitted_head = fit_head(head, features, images.labels, len(images.classes))
    return Fitted(
        header,
        method_weights(method, workdir),
        fitted_head,
        features,
        evaluator.metric(method) if method.metric else None,
    )


def describe(method: Method) -> str:
    """The head and all that differs from the untouched backbone, in a sweep file's words."""
    return ", ".join(f"{name}: {value}" for name, value in ({"head": method.head} | method.options()).items())


def _presets(method: Method) -> list[Adjustment]:
    given, depth, presets = method.adjustment, method.backbone.depth, {}
    for lower, last in TAU_PRESETS:
        factors = [*[lower] * (depth - 1), last]
        scaled = (np.multiply(given.at(block)[0], factor) for block, factor in enumerate(factors))
        preset = given.replace(
            tau={block: np.minimum(tau, 100).round(6).tolist() for block, tau in enumerate(scaled)}
        )
        presets[preset.key] = preset
    return [given, *list(presets.values())[1:]]


def _report(images: ImageSet, validation: Validation, logits: np.ndarray) -> FitReport:
    confusion = np.zeros((len(images.classes),) * 2, int)
    np.add.at(confusion, (images.labels, logits.argmax(axis=1)), 1)
    return FitReport(
        classes=images.classes,
        images=len(images),
        groups=len(np.unique(images.groups)),
        folds=len(validation.folds),
        accuracy=100 * confusion.trace() / len(images),
        interval=validation.interval(logits),
        balanced_accuracy=100 * np.mean(confusion.diagonal() / images.counts),
        confusion=confusion.tolist(),
    )

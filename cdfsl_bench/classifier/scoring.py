"""A fitted classifier's accuracy on a labelled set, without the images that it has seen."""

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.labelling import Labelled, Labeller, Progress
from cdfsl_bench.classifier.reports import ScoreReport, measure
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.data.unseen import Matcher
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.seen import Seen

# Features this close, as a share of the examples' spread, are one image's. It leaves room for bf16's rounding.
SAME_IMAGE = 0.1
RELATED = "on copies of them or on others of the same patient or group"
_NAMED = 5


def score_classifier(
    labeller: Labeller,
    images: ImageSet,
    record: Seen,
    workdir: Workdir,
    progress: Progress,
    *,
    include_unlabelled: bool,
) -> ScoreReport:
    """Classes are matched by name."""
    header, notes = labeller.fitted.header, list[str]()
    classes = header.report.classes
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(name, -1) for name in images.classes])[images.labels]
    known = labels >= 0
    if not known.any():
        raise InputError(
            f"{images.own_name} has the classes {_some(images.classes)}, and the classifier {_some(classes)}. "
            "Name the classes as they were named for `fit`."
        )
    matcher = Matcher(images, workdir)
    without_labels = Seen.of((use for use in record.uses if not use.labelled), record.members)
    record = Seen.of((use for use in record.uses if use.labelled), record.members)
    seen = matcher.mask(images, record)
    # The metric has drawn these towards their neighbours, as it will draw no new image.
    in_pool = known & ~seen & matcher.mask(images, without_labels)
    if in_pool.any() and not include_unlabelled:
        known_and_new = known & ~in_pool
        if not (known_and_new & ~seen).any():
            raise InputError(
                f"the classifier has seen every image of its classes in {images.own_name}, {in_pool.sum():,} of "
                "them as unlabelled ones. Give other images, or add --include-unlabelled for a figure that holds "
                "for these images, and perhaps not for new ones."
            )
    else:
        known_and_new = known
    guesses, unfamiliar = np.zeros(len(images), int), np.zeros(len(images), bool)
    wanted = np.flatnonzero(known_and_new & ~seen)
    scaled = images.scaled_as(header.bit_depth)
    pixels = (
        load_pixels(scaled.subset(wanted), header.preprocessing, workdir.cache)
        if len(wanted)
        else np.empty(0)
    )
    first = 0
    for chunk in labeller.chunks(pixels, len(wanted), progress):
        members = wanted[first : first + len(chunk.shares)]
        guesses[members], unfamiliar[members] = chunk.shares.argmax(axis=1), chunk.unfamiliar
        if not labeller.fitted.knows_copies:
            seen[members] = _are_examples(chunk, labeller.fitted.examples)
        first += len(members)

    left_out = known & np.isin(images.groups, images.groups[seen])
    scored = known_and_new & ~left_out
    if not scored.any():
        raise InputError(
            f"the classifier was fitted on every image of its classes in {images.own_name}, {RELATED}, so none is "
            "left to score. Give other images, or quote the cross-validated accuracy that `fit` printed. If these "
            "are other patients or groups under the same names, rename them."
        )
    if left_out.any():
        step = "fitted" if all(use.by == "fit" for use in record.uses) else "fitted, trained or tuned"
        notes.append(f"left out {left_out.sum():,} image(s): the classifier was {step} on them, {RELATED}")
    if in_pool.any() and include_unlabelled:
        notes.append(
            f"{in_pool.sum():,} image(s) were among its unlabelled ones, so new images may score otherwise"
        )
    elif in_pool.any():
        notes.append(f"left out {in_pool.sum():,} image(s) that were among its unlabelled ones")
    if others := [name for name in images.classes if name not in numbers]:
        notes.append(
            f"left out {(~known).sum():,} image(s) of classes that it does not have: {_some(others)}"
        )
    if absent := [classes[number] for number in np.setdiff1d(range(len(classes)), labels[scored])]:
        notes.append(f"no image tests {_some(absent)}")
    return ScoreReport(
        **measure(classes, labels[scored], guesses[scored], images.groups[scored]),
        unfamiliar=unfamiliar[scored].sum().item(),
        fitted_on=left_out.sum().item(),
        other_classes=(~known).sum().item(),
        unlabelled=in_pool.sum().item(),
        notes=(*notes, *images.notes),
    )


def _are_examples(chunk: Labelled, examples: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(chunk.features - examples[chunk.nearest], axis=1)
    return distances <= SAME_IMAGE * np.linalg.norm(examples.std(axis=0))


def _some(names: tuple[str, ...] | list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(f'"{name}"' for name in names[:_NAMED]) + more

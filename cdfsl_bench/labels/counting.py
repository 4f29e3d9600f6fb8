"""A saved classifier's counts on a pool, corrected by images that were checked at random."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitted import Fitted
from cdfsl_bench.classifier.labelling import Labeller, Progress
from cdfsl_bench.classifier.linear import fit_head, logits_of
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pixels import decode_pixels
from cdfsl_bench.labels.estimates import Count, estimate_counts
from cdfsl_bench.labels.guessing import FOLDS
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.seen import hashed

_IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Counts:
    images: int
    # How many images were checked at random.
    checked: int
    classes: list[Count]
    notes: tuple[str, ...]


def count_pool(
    labeller: Labeller,
    pool: ImageSet,
    checked: ImageSet | None,
    workdir: Workdir,
    progress: Progress,
) -> Counts:
    """The checked images that it was not fitted on count as drawn at random, unless their table says which were."""
    classes, nothing = list(labeller.fitted.header.report.classes), np.zeros(0, int)
    if checked is None:
        guesses, _ = _guess(labeller, pool, workdir, progress)
        note = (
            "these are plain predictions, which are often far out for rare classes; --checked corrects them"
        )
        return Counts(
            len(pool), 0, estimate_counts(classes, nothing, guesses, nothing, nothing), (note, *pool.notes)
        )
    classes += [name for name in checked.classes if name not in classes]
    labels = np.array([classes.index(name) for name in checked.classes])[checked.labels]
    learned, notes = _learned_from(labeller.fitted, checked), list(pool.notes)
    at_random = None if checked.drawn is None else np.isin(checked.paths, list(checked.drawn))
    drawn = ~learned if at_random is None else at_random
    if not drawn.any():
        why = "the classifier was fitted on all" if at_random is None else "none was drawn at random"
        raise InputError(
            f"of the checked images in {checked.own_name}, {why}, so they cannot stand for the others. "
            "Label some more that you draw at random, as `cdfsl-bench label` does."
        )
    notes.append(
        "the counts hold only if the checked images were drawn at random, and none was skipped as hard"
    )
    if at_random is None and learned.any():
        notes.append(
            f"{learned.sum():,} checked image(s) correct nothing, since the classifier was fitted on them"
        )
    checked_guesses, nearest = _guess(labeller, checked.subset(drawn), workdir, lambda *_: None)
    checked_guesses[learned[drawn]] = _without_their_labels(labeller.fitted, nearest[learned[drawn]])
    is_known = pool.among(checked)
    guesses, _ = _guess(labeller, pool.subset(~is_known), workdir, progress)
    known = labels[pool.subset(is_known).places_in(checked)]
    counts = estimate_counts(classes, known, guesses, labels[drawn], checked_guesses)
    return Counts(len(pool), int(drawn.sum()), counts, tuple(notes))


def _learned_from(fitted: Fitted, images: ImageSet) -> np.ndarray:
    """By content alone: others of an example's group are in the pool too, and guessed as these are."""
    digests = [
        fitted.seen.members[use.members].digests
        for use in fitted.seen.uses
        if use.by == "fit" and use.members
    ]
    return np.isin(hashed(images.digests.tolist()), np.concatenate(digests))


def _guess(
    labeller: Labeller, images: ImageSet, workdir: Workdir, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class, and its nearest example."""
    header = labeller.fitted.header
    images = images.scaled_as(header.bit_depth)

    def pixels() -> Iterator[np.ndarray]:
        for first in range(0, len(images), _IMAGES_AT_ONCE):
            some = images.subset(np.arange(first, min(first + _IMAGES_AT_ONCE, len(images))))
            yield from decode_pixels(some, header.preprocessing, workdir.cache)

    found = [
        (each.shares.argmax(axis=1), each.nearest)
        for each in labeller.chunks(pixels(), len(images), progress)
    ]
    guesses, nearest = np.concatenate([np.zeros((2, 0), int), *found], axis=1)
    return guesses, nearest


def _without_their_labels(fitted: Fitted, examples: np.ndarray) -> np.ndarray:
    """What the classifier would have made of some of its own examples, had it not learned them."""
    header, guesses = fitted.header, np.zeros(len(examples), int)
    head, labels = header.method.built_in_head, np.array(header.example_labels)
    assert head is not None
    scaled = bool((fitted.head.scale != 1).any())
    for fold in range(min(FOLDS, len(examples))):
        rest = np.setdiff1d(np.arange(len(labels)), examples[fold::FOLDS])
        rule = fit_head(head, fitted.examples[rest], labels[rest], len(header.report.classes), scaled)
        guesses[fold::FOLDS] = logits_of(rule, fitted.examples[examples[fold::FOLDS]]).argmax(axis=1)
    return guesses

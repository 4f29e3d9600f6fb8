"""From a method and a labelled set to a fitted classifier."""

import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.familiarity import fit_familiarity
from cdfsl_bench.classifier.fitted import Fitted, Header
from cdfsl_bench.classifier.linear import ScaledLinear
from cdfsl_bench.classifier.passes import Passes
from cdfsl_bench.classifier.recipes import (
    FITTING_HEADS,
    Recipe,
    Wanted,
    distinct,
    with_other_heads,
    with_other_temperatures,
)
from cdfsl_bench.classifier.reports import FitReport, SearchReport, Suspect, measure
from cdfsl_bench.classifier.strays import find_strays
from cdfsl_bench.classifier.unlabelled import Unlabelled
from cdfsl_bench.classifier.validation import Candidate, Validation
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.decode import Reducing
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.heads import built_in
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.records.text import some
from cdfsl_bench.weights.library import method_weights

SEARCH_IMAGES = 3


class Decision(NamedTuple):
    """The recipe that the labelled images favour, fitted on all of them."""

    recipe: Recipe
    head: ScaledLinear
    examples: np.ndarray
    calibration: float
    report: FitReport


def check_method(method: Method) -> None:
    heads = f"Use --head with one of: {', '.join(FITTING_HEADS)}."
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
    head = built_in(method.head)
    if head.transductive:
        raise InputError(
            f'the head "{head.name}" needs all queries at once, but a classifier labels each image on its '
            f"own. {heads}"
        )
    if head.names_only:
        raise InputError(
            f'the head "{head.name}" learns nothing from labels. Leave it out: `fit` tries the names.'
        )


def check_images(images: ImageSet, search: bool) -> None:
    if len(images.classes) < 2:
        raise InputError(f'{images.own_name} has only the class "{images.classes[0]}". Add a second class.')
    independent = _independent_images(images)
    if search and (groups := independent.min()) < SEARCH_IMAGES:
        name, count = images.classes[independent.argmin()], images.counts[independent.argmin()]
        has, way_out = f"{count} image(s)", "Add images, or leave out --search."
        if groups < count:
            has += f", but copies and images of one patient or lesion count once, which leaves {groups}"
            way_out += " If they are unrelated, add --groups ignored."
        raise InputError(
            f'class "{name}" in {images.own_name} has {has}; nested cross-validation needs {SEARCH_IMAGES}. {way_out}'
        )


def _independent_images(images: ImageSet) -> np.ndarray:
    """For each class."""
    return np.bincount(np.unique([images.labels, images.groups], axis=1)[0])


def _lone_notes(images: ImageSet, lone: np.ndarray) -> list[str]:
    if not lone.any():
        return []
    names = some(f'"{name}"' for name in np.array(images.classes)[lone])
    note = f"its accuracy does not cover {names}: {lone.sum():,} class(es) have one label, and so none to test on"
    if (images.counts[lone] > 1).any():
        note += ". Copies and images of one patient or lesion count once; if they are unrelated, add --groups ignored"
    return [note]


def fit_classifier(
    given: Sequence[Wanted],
    seen: Seen,
    images: ImageSet,
    unlabelled: Unlabelled | None,
    workdir: Workdir,
    device: torch.device,
    *,
    search: bool,
    crop: bool,
    progress: Callable[[int, int], object],
) -> Fitted:
    """`given` has one entry for each backbone to choose among.

    `seen` is what they have met already. It learns from those images too, but they judge nothing.
    """
    matcher, notes = Matcher(images, workdir), list(images.notes)
    unseen = ~matcher.mask(images, seen)
    if not unseen.any():
        raise matcher.refusal(images, seen)
    if not unseen.all():
        notes.append(
            f"it learns from all {len(images):,} images, and its accuracy leaves out {(~unseen).sum():,}: "
            + matcher.reason(images, seen)
        )
    if images.drawn is not None and len(images.drawn) < len(images):
        notes.append(
            "most of these images were picked for being unlike the others, so its accuracy on them misleads. "
            "The page of `label` measures it on images drawn at random"
        )
    lone = _independent_images(images) == 1
    notes += _lone_notes(images, lone)
    unseen &= ~lone[images.labels]
    preprocessing = Reducing(size=given[0].method.backbone.image_size, crop=crop, reduce=True)
    methods = [recipe.method for recipe in _recipes(given, search)]
    passes = Passes(methods, images, unlabelled, preprocessing, workdir, device, progress)
    far = _count_far(given[0], images, passes) if unlabelled else None
    given = [
        each if each.fixes_unlabelled or passes.pool_is_alike(each.method) else each._replace(unlabelled=None)
        for each in given
    ]
    decision = decide(given, images, passes.features, search=search, unseen=unseen)
    method, report = decision.recipe.method, decision.report.replace(notes=tuple(notes))
    seen |= seen_by("fit", images)
    if unlabelled:
        report = report.replace(
            unlabelled=unlabelled.report.replace(kept=decision.recipe.uses_unlabelled, far=far)
        )
        if decision.recipe.uses_unlabelled:
            seen |= seen_by("metric", unlabelled.images, labelled=False)
    header = Header(
        method=method,
        preprocessing=preprocessing,
        bit_depth=images.bit_depth,
        calibration=decision.calibration,
        example_names=tuple(images.paths.tolist()),
        example_labels=tuple(images.labels.tolist()),
        report=report,
    )
    return Fitted(
        header,
        method_weights(method, workdir),
        decision.head,
        decision.examples,
        seen,
        passes.metric(method),
        fit_familiarity(passes.views(method, images), images.groups),
        passes.text(method),
    )


def _count_far(wanted: Wanted, images: ImageSet, passes: Passes) -> int | None:
    """Under the unlabelled metric, whether or not it comes to classify."""
    method = wanted.recipes()[0].method.replace(head="prototype")
    strays = find_strays(passes.features(method), images.labels, images.groups, passes.pool_features(method))
    return None if strays is None else int(strays.sum())


def _recipes(given: Sequence[Wanted], search: bool) -> list[Recipe]:
    """Those that plain `fit` chooses among come first."""
    plain = distinct([recipe for each in given for recipe in each.recipes()])
    if not search:
        return plain
    other_heads = [
        recipe for each in given if each.searches_heads for recipe in with_other_heads(each.recipes()[0])
    ]
    return with_other_temperatures(distinct([*plain, *other_heads]))


def decide(
    given: Sequence[Wanted],
    images: ImageSet,
    features_of: Callable[[Method], Tensor],
    *,
    search: bool,
    unseen: np.ndarray | None = None,
) -> Decision:
    """Everything after the network. The reported accuracy is that of choosing, not that of the winner."""
    plain, recipes = _recipes(given, search=False), _recipes(given, search)

    def flags(recipe: Recipe) -> str:
        backbone = recipe.method.backbone
        named = next(each.method for each in given if each.method.backbone == backbone)
        own = recipe.flags(named)
        return f"--model {shlex.quote(backbone.model)} {own}" if len(given) > 1 else own

    # Recipes that differ only in their head share one array.
    features, candidates = dict[tuple[str, bool], np.ndarray](), []
    for method, scale_channels in recipes:
        key, head = (method.metric_key, method.uses_names), method.built_in_head
        assert head is not None
        if key not in features:
            features[key] = features_of(method).numpy()
        candidates.append(Candidate(head, features[key], scale_channels))

    validation = Validation(images.labels, images.groups, len(images.classes), unseen)
    held_out = {index: validation.held_out(candidates[index]) for index in range(len(plain))}
    chosen, logits = validation.choose(candidates[: len(plain)], list(held_out.values()))
    searched = None
    if search:
        outcome = validation.search(candidates, chosen, logits)
        searched = SearchReport(
            candidates=len(candidates),
            best=recipes[outcome.best].describe(),
            flags=flags(recipes[outcome.best]),
            gain=outcome.gain,
            p_value=outcome.p_value,
            kept=outcome.real,
        )
        if outcome.real:
            chosen, logits = outcome.best, outcome.logits
            held_out[chosen] = validation.held_out(candidates[chosen])
    labels, guesses, groups = (
        each[validation.unseen] for each in (images.labels, logits.argmax(axis=1), images.groups)
    )
    calibration, _ = validation.calibrate(held_out[chosen])
    report = FitReport(
        **measure(images.classes, labels, guesses, groups, from_folds=True),
        folds=len(validation.folds),
        search=searched,
        flags=flags(recipes[chosen]),
        compared=tuple(map(flags, plain)) if len(plain) > 1 else (),
        names=recipes[chosen].method.uses_names if any(each.method.uses_names for each in recipes) else None,
        suspects=_suspects(images, calibration * held_out[chosen]) if validation.folds else (),
    )
    winner = candidates[chosen]
    return Decision(recipes[chosen], validation.fit(winner), winner.features, calibration, report)


def _suspects(images: ImageSet, logits: np.ndarray) -> tuple[Suspect, ...]:
    """The surest first. An image whose class its fold never learned says nothing about its label."""
    shares, guesses = softmax(logits, axis=1), logits.argmax(axis=1)
    known = np.isfinite(logits[np.arange(len(images)), images.labels])
    suspects = [
        Suspect(
            image=images.paths[index],
            label=images.classes[images.labels[index]],
            predicted=images.classes[guesses[index]],
            probability=float(shares[index].max()),
        )
        for index in np.flatnonzero(known & (guesses != images.labels))
    ]
    return tuple(sorted(suspects, key=lambda each: -each.probability))

"""From a method and a labelled set to a fitted classifier."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.familiarity import fit_familiarity, views_of
from cdfsl_bench.classifier.fitted import Fitted, Header
from cdfsl_bench.classifier.linear import ScaledLinear
from cdfsl_bench.classifier.recipes import Recipe, Wanted, distinct, with_other_heads, with_other_temperatures
from cdfsl_bench.classifier.reports import FitReport, SearchReport, measure
from cdfsl_bench.classifier.validation import Candidate, Validation
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.decode import Reducing
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.progress import advancing
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import INDUCTIVE_HEADS, Method
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.weights.library import method_weights


class Decision(NamedTuple):
    """The recipe that the labelled images favour, fitted on all of them."""

    recipe: Recipe
    head: ScaledLinear
    examples: np.ndarray
    calibration: float
    report: FitReport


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
        raise InputError(f'{images.own_name} has only the class "{images.classes[0]}". Add a second class.')
    independent = np.bincount(np.unique([images.labels, images.groups], axis=1)[0])
    smallest, needed = independent.argmin(), 3 if search else 2
    if independent[smallest] < needed:
        count, groups = images.counts[smallest], independent[smallest]
        has = f"{count} image(s)"
        if groups < count:
            has += f", but copies and images of one patient or lesion count once, which leaves {groups}"
        raise InputError(
            f'class "{images.classes[smallest]}" in {images.own_name} has {has}; '
            f"{'nested ' if search else ''}cross-validation needs {needed}. "
            f"Add images{', or leave out --search' if groups == 2 else ''}."
        )


def fit_classifier(
    given: Wanted,
    seen: Seen,
    images: ImageSet,
    workdir: Workdir,
    device: torch.device,
    *,
    search: bool,
    crop: bool,
    progress: Callable[[int, int], object],
) -> Fitted:
    """`seen` is what the method has met already. It learns from those images too, but they judge nothing."""
    matcher, notes = Matcher(images, workdir), list(images.notes)
    unseen = ~matcher.mask(images, seen)
    if not unseen.any():
        raise matcher.refusal(images, seen)
    if not unseen.all():
        notes.append(
            f"it learns from all {len(images):,} images, and its accuracy leaves out {(~unseen).sum():,}: "
            + matcher.reason(images, seen)
        )
    preprocessing = Reducing(size=given.method.backbone.image_size, crop=crop, reduce=True)
    passes = len(with_other_temperatures([Recipe(given.method)])) if search else 1
    evaluator = Evaluator(workdir, device, advance=advancing(progress, len(images) * passes))
    # One pass gives every feature that may be asked for.
    needed = [*views_of(given.method), *(recipe.method for recipe in given.recipes())]
    also = {part for method in needed for part in method.parts}

    def features_of(method: Method) -> Tensor:
        return evaluator.features(method, images, preprocessing, also=also).cpu()

    decision = decide(given, images, features_of, search=search, unseen=unseen)
    method = decision.recipe.method
    header = Header(
        method=method,
        preprocessing=preprocessing,
        bit_depth=images.bit_depth,
        calibration=decision.calibration,
        example_names=tuple(images.paths.tolist()),
        example_labels=tuple(images.labels.tolist()),
        report=decision.report.replace(notes=tuple(notes)),
    )
    return Fitted(
        header,
        method_weights(method, workdir),
        decision.head,
        decision.examples,
        seen | seen_by("fit", images),
        evaluator.metric(method) if method.metric else None,
        fit_familiarity([features_of(view) for view in views_of(method)], images.groups),
    )


def decide(
    given: Wanted,
    images: ImageSet,
    features_of: Callable[[Method], Tensor],
    *,
    search: bool,
    unseen: np.ndarray | None = None,
) -> Decision:
    """Everything after the network. The reported accuracy is that of choosing, not that of the winner."""
    recipes = plain = given.recipes()
    if search:
        other_heads = with_other_heads(plain[0]) if given.searches_heads else []
        recipes = with_other_temperatures(distinct([*plain, *other_heads]))
    # Recipes that differ only in their head share one array.
    bare = [recipe.method.replace(head="prototype") for recipe in recipes]
    features = {key: features_of(method).numpy() for key, method in {each.key: each for each in bare}.items()}
    candidates = [
        Candidate(str(recipe.method.head), features[method.key], recipe.scale_channels)
        for recipe, method in zip(recipes, bare, strict=True)
    ]

    validation = Validation(images.labels, images.groups, len(images.classes), unseen)
    held_out = {index: validation.held_out(candidates[index]) for index in range(len(plain))}
    chosen, logits = validation.choose(list(held_out.values()))
    searched = None
    if search:
        outcome = validation.search(candidates, chosen, logits)
        searched = SearchReport(
            candidates=len(candidates),
            best=recipes[outcome.best].describe(),
            flags=recipes[outcome.best].flags(given.method),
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
    report = FitReport(
        **measure(images.classes, labels, guesses, groups, from_folds=True),
        folds=len(validation.folds),
        search=searched,
        flags=recipes[chosen].flags(given.method),
        compared=tuple(recipe.flags(given.method) for recipe in plain) if len(plain) > 1 else (),
    )
    calibration, _ = validation.calibrate(held_out[chosen])
    winner = candidates[chosen]
    return Decision(recipes[chosen], validation.fit(winner), winner.features, calibration, report)

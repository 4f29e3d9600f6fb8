"""Whether a pool has the images for a sampling's episodes."""

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.sides import Sides, sides_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import ALL, MOST_WAYS, Sampling

# What messages call each part of a set.
POOL_NAMES = {"all": "", "report": "the report half", "report-classes": "the held-out half of the classes"}
UNSEEN_PART = "the unseen part"


def check_pool(
    pool: ImageSet, sampling: Sampling, *, part: str = "", flag: str = "--", half_of: ImageSet | None = None
) -> None:
    """`part` says which part of the set the pool is, and `flag` how the user spells the options.

    With `half_of`, the pool has half of each class of that set, and the message counts the user's own images.
    """
    where, classes = f"{part} of {pool.own_name}" if part else pool.own_name, len(pool.classes)
    ways = max(sampling.count_ways(classes), 2)
    if classes < ways:
        way_out = f"Lower {flag}ways to {classes}, or add" if classes > 1 else "Add"
        raise InputError(f"{where} has {classes} classes; {ways} ways need {ways}. {way_out} classes.")
    if ways > MOST_WAYS:
        raise InputError(
            f"{where} has {classes:,} classes, past the limit of {MOST_WAYS:,} ways. Give {flag}ways a number."
        )
    if sampling.queries == ALL and sides_of(pool.splits).test:
        _check_splits(pool, sampling, f"the report half of {where}" if half_of else where, flag)
        return
    name, smallest, needed = (
        pool.classes[pool.counts.argmin()],
        int(pool.counts.min()),
        sampling.images_needed(classes),
    )
    if smallest >= needed:
        return
    count, need = smallest, f"{sampling.shots} shots + {needed - sampling.shots} queries need {needed}"
    if half_of is not None:
        count = half_of.counts[half_of.classes.index(name)]
        need += f". Half are set aside for tuning, which leaves {smallest}"
        # Otherwise it is a large group that made the halves uneven.
        if count < 2 * needed:
            need += f", so each class needs {2 * needed}"
    if fewer := fitted_to(pool.labels, pool.splits, classes, sampling):
        way_out = f"Lower {flag}queries to {fewer.queries}"
    else:
        way_out = f"Lower {flag}shots" + ("" if sampling.queries == ALL else f" and {flag}queries")
    raise InputError(
        f'class "{name}" in {where} has {count} images; {need}.\n'
        f"{way_out}, or add images. For a classifier from a handful of images, use `cdfsl-bench fit`."
    )


def fitted_to(labels: np.ndarray, splits: np.ndarray, classes: int, sampling: Sampling) -> Sampling | None:
    """The sampling, with only as many queries as these images can serve; None if that is none."""
    ways, sides = sampling.count_ways(classes), sides_of(splits)
    if classes < max(ways, 2):
        return None
    if sampling.queries == ALL and sides.test:
        supports, queries = _class_sizes(labels, sides, classes)
        return sampling if supports.min() >= sampling.shots and queries.all() else None
    spare = int(np.bincount(labels, minlength=classes).min()) - sampling.shots
    most = spare // (ways if sampling.query_shares == "dirichlet" else 1)
    if most < 1:
        return None
    return sampling if sampling.queries == ALL else sampling.replace(queries=min(sampling.queries, most))


def _class_sizes(labels: np.ndarray, sides: Sides, classes: int) -> list[np.ndarray]:
    """Among the supports, and among the queries."""
    return [np.bincount(labels[side], minlength=classes) for side in (sides.supports, sides.queries)]


def _check_splits(pool: ImageSet, sampling: Sampling, where: str, flag: str) -> None:
    sides = sides_of(pool.splits)
    supports, queries = _class_sizes(pool.labels, sides, len(pool.classes))
    if not (supports.all() and queries.all()):
        lacking = int(np.argmin(np.minimum(supports, queries)))
        raise InputError(
            f"with all queries, supports come from the train split and queries from {sides.test}, but class "
            f'"{pool.classes[lacking]}" in {where} has no {sides.test if supports[lacking] else "train"} image. '
            "Where the splits have other classes, name one with --split (`split` in a sweep file)."
        )
    if supports.min() < sampling.shots:
        raise InputError(
            f'class "{pool.classes[supports.argmin()]}" in {where} has {supports.min()} train images, and with all '
            f"queries the {sampling.shots} shots come from those. Lower {flag}shots, or add images."
        )

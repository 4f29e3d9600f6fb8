"""The unlabelled images that `fit` learns a metric from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.familiarity import fit_familiarity
from cdfsl_bench.classifier.labelling import Progress
from cdfsl_bench.classifier.reports import UnlabelledReport
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.fewshot.neighbours import MOST_IMAGES
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.features import ALL_IMAGES, Metric

FEWEST_IMAGES = 20


class TooFewError(InputError):
    """The unlabelled images are too few to learn from."""


@dataclass(frozen=True, eq=False)
class Unlabelled:
    images: ImageSet
    metric: Metric
    report: UnlabelledReport


def open_pool(data: Data, labelled: ImageSet, workdir: Workdir, progress: Progress) -> Unlabelled:
    """Without the labelled images and their copies, so that cross-validation meets them as it would new ones."""
    survey = survey_unlabelled(data, workdir, progress, most=MOST_IMAGES)
    sample = survey.usable(data).as_said()
    known = Matcher(sample, workdir).mask(sample, seen_by("fit", labelled))
    images = sample.subset(~known).scaled_as(labelled.bit_depth)
    if (separate := len(set(images.groups.tolist()))) < FEWEST_IMAGES:
        raise TooFewError(
            f"{data.data} has {separate} image(s) that are no copies of each other or of the labelled ones; "
            f"learning from unlabelled images needs {FEWEST_IMAGES}. Add images, or leave out --unlabelled."
        )
    report = UnlabelledReport(found=survey.found, images=len(images), labelled=int(known.sum()))
    return Unlabelled(images, metric_of(images, data), report)


def metric_of(images: ImageSet, data: Data) -> Metric:
    cut = {"selection": ALL_IMAGES, "seed": 0, "images_per_class": MOST_IMAGES}
    return Metric.checked(cut | {"pool": images.key, "images": len(images), "data": data, "labelled": False})


def is_of_their_kind(pool: Sequence[Tensor], groups: np.ndarray, labelled: Sequence[Tensor]) -> bool:
    """Whether most labelled images are familiar to the pool. Each has an (images, dim) tensor for each view.

    A handful of labels cannot tell a useless metric from a good one every time, and this needs none.
    """
    return bool(fit_familiarity(pool, groups).unfamiliar(labelled).float().mean() < 0.5)

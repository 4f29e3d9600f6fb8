"""Every image of a pool as a unit vector under the unlabelled metric, in which picks and rounds work."""

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.bank import Bank
from cdfsl_bench.classifier.labelling import Progress
from cdfsl_bench.classifier.passes import parts_for
from cdfsl_bench.classifier.recipes import Wanted
from cdfsl_bench.classifier.unlabelled import FEWEST_IMAGES, metric_of
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.decode import Reducing
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.neighbours import sample_of
from cdfsl_bench.fewshot.placing import fit_metric, metric_inputs, place
from cdfsl_bench.progress import advancing
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method

_IMAGES_AT_ONCE = 2048


class Space:
    """It keeps the parts that `fit` will ask for, so a classifier on these images needs no other pass."""

    def __init__(
        self, method: Method, pool: ImageSet, workdir: Workdir, device: torch.device, progress: Progress
    ) -> None:
        if len(pool) < FEWEST_IMAGES:
            raise InputError(
                f"{pool.own_name} has {len(pool)} image(s) to use, and choosing among them needs {FEWEST_IMAGES}. "
                "Add images, or sort these into a folder for each class."
            )
        sample = pool.subset(np.sort(sample_of(pool.digests)))
        recipes = Wanted(method, unlabelled=metric_of(sample, Data(data=pool.name))).recipes()
        self._method, self._progress, self._bit_depth = recipes[0].method, progress, pool.bit_depth
        parts = parts_for(method, [each.method for each in recipes])
        preprocessing = Reducing(size=method.backbone.image_size, crop=False, reduce=True)
        self._bank = Bank(Evaluator(workdir, device), self._method, parts, preprocessing, pool)
        self._fill(pool)
        assert self._method.metric is not None
        views = metric_inputs(self._bank.pooled(sample, self._method.needs), self._method)
        self._metric = fit_metric(self._method.metric, views, sample)

    def points(self, images: ImageSet) -> Tensor:
        """(images, dim), on the CPU."""
        images = images.scaled_as(self._bit_depth)
        self._fill(images)
        parts = np.array_split(np.arange(len(images)), 1 + len(images) // _IMAGES_AT_ONCE)
        pooled = (self._bank.pooled(images.subset(part), self._method.needs) for part in parts)
        return torch.cat([place(each, self._method, self._metric) for each in pooled])

    def _fill(self, images: ImageSet) -> None:
        self._bank.fill(images, advancing(self._progress, len(self._bank.missing(images))))

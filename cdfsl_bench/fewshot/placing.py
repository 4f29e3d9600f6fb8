"""From a pass's pooled outputs to the points that a head compares: a method's feature, under its metric if any."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.encoder.base import join
from cdfsl_bench.fewshot.metric import Whitening, fit_whitening
from cdfsl_bench.fewshot.names import TextClassifier
from cdfsl_bench.fewshot.neighbours import NeighbourMetric, fit_neighbours, sample_of
from cdfsl_bench.records.features import Metric, Part
from cdfsl_bench.records.method import Method

_IMAGES_AT_ONCE = 4096

FittedMetric = Whitening | NeighbourMetric


def place(
    pooled: Mapping[Part, Tensor],
    method: Method,
    metric: FittedMetric | None,
    text: TextClassifier | None = None,
) -> Tensor:
    """With `text`, each point is followed by its logit for each class's name."""
    points = metric(*metric_inputs(pooled, method)) if metric else join(pooled, method)
    return torch.cat([points, text(join(pooled, method.text_view))], dim=1) if text else points


def place_in_parts(
    pooled: Mapping[Part, Tensor],
    method: Method,
    metric: FittedMetric | None,
    text: TextClassifier | None = None,
) -> Tensor:
    """For a pool of any size: a metric compares each image with thousands of others."""
    parts = zip(*(each.split(_IMAGES_AT_ONCE) for each in pooled.values()), strict=True)
    return torch.cat([place(dict(zip(pooled, each, strict=True)), method, metric, text) for each in parts])


def metric_inputs(pooled: Mapping[Part, Tensor], method: Method) -> list[Tensor]:
    return [join(pooled, view) for view in method.views]


def fit_metric(metric: Metric, views: Sequence[Tensor], pool: ImageSet) -> FittedMetric:
    if metric.labelled:
        return fit_whitening(views[0], torch.from_numpy(pool.labels))
    rows = sample_of(pool.digests)
    return fit_neighbours([view[rows] for view in views], pool.groups[rows])


def load_metric(metric: Metric, tensors: dict[str, Tensor]) -> FittedMetric:
    return Whitening(**tensors) if metric.labelled else NeighbourMetric.from_tensors(tensors)

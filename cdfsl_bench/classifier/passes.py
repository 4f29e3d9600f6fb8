"""The network's work for one `fit`: one pass over each set of images for each backbone and setting of tau."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.bank import Bank
from cdfsl_bench.classifier.familiarity import views_of
from cdfsl_bench.classifier.labelling import Progress
from cdfsl_bench.classifier.unlabelled import Unlabelled, is_of_their_kind
from cdfsl_bench.data import ImageSet
from cdfsl_bench.encoder.base import Pooled, join
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.names import TextClassifier, text_classifier
from cdfsl_bench.fewshot.placing import FittedMetric, fit_metric, metric_inputs, place_in_parts
from cdfsl_bench.progress import advancing
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.features import Part
from cdfsl_bench.records.method import Method


class Passes:
    """`methods` are all that may be asked for."""

    def __init__(
        self,
        methods: Sequence[Method],
        labelled: ImageSet,
        unlabelled: Unlabelled | None,
        preprocessing: Preprocessing,
        workdir: Workdir,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self._methods, self._preprocessing = methods, preprocessing
        self._labelled, self._unlabelled = labelled, unlabelled
        self._evaluator, self._banks = Evaluator(workdir, device), dict[str, Bank]()
        passes = {each.pass_key("", preprocessing): each for each in methods}.values()
        total = sum(len(self._bank(each).missing(labelled)) for each in passes)
        if unlabelled:
            firsts = {each.weights_key: each for each in reversed(methods)}.values()
            total += sum(len(self._bank(each).missing(unlabelled.images)) for each in firsts)
        self._advance = advancing(progress, total)
        self._metrics: dict[str, FittedMetric] = {}

    def features(self, method: Method) -> Tensor:
        """Of the labelled images."""
        return place_in_parts(
            self._pooled(method, self._labelled), method, self.metric(method), self.text(method)
        ).cpu()

    def pool_features(self, method: Method) -> Tensor:
        assert self._unlabelled is not None
        return place_in_parts(self._pooled(method, self._unlabelled.images), method, self.metric(method))

    def text(self, method: Method) -> TextClassifier | None:
        return text_classifier(method, self._labelled, self._evaluator.workdir) if method.uses_names else None

    def views(self, method: Method, images: ImageSet) -> list[Tensor]:
        """What `unfamiliar` judges by."""
        return [join(self._pooled(view, images), view).cpu() for view in views_of(method)]

    def pool_is_alike(self, method: Method) -> bool:
        if self._unlabelled is None:
            return False
        pool = self._unlabelled.images
        return is_of_their_kind(self.views(method, pool), pool.groups, self.views(method, self._labelled))

    def metric(self, method: Method) -> FittedMetric | None:
        if method.metric is None:
            return None
        if self._unlabelled is None or method.metric != self._unlabelled.metric:
            return self._evaluator.metric(method)
        if method.metric_key not in self._metrics:
            pool = self._unlabelled.images
            views = metric_inputs(self._pooled(method, pool), method)
            self._metrics[method.metric_key] = fit_metric(method.metric, views, pool)
        return self._metrics[method.metric_key]

    def _pooled(self, method: Method, images: ImageSet) -> Pooled:
        bank = self._bank(method)
        bank.fill(images, self._advance)
        return bank.pooled(images, method.needs)

    def _bank(self, method: Method) -> Bank:
        key = method.pass_key("", self._preprocessing)
        if key not in self._banks:
            parts = parts_for(method, self._methods)
            self._banks[key] = Bank(self._evaluator, method, parts, self._preprocessing, self._labelled)
        return self._banks[key]


def parts_for(method: Method, methods: Sequence[Method]) -> set[Part]:
    """What one pass must give to serve all of them that have this backbone, and `unfamiliar`."""
    kin = [each for each in methods if each.backbone == method.backbone]
    return {part for each in (*views_of(method), *kin) for part in each.needs}

"""What a search maximises: one trial's score on the search pools."""

from collections import OrderedDict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.data import ImageSet
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.sweep.planning.selection import SearchPool, fit_samplings
from cdfsl_bench.sweep.searching.trial import TrialWork

FEATURE_SETS_KEPT = 32


class Scorer:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        # Episodes scored since the start, for the worker's metrics.
        self.episodes = 0
        self._features: OrderedDict[str, Tensor] = OrderedDict()

    def score(self, work: TrialWork, pools: Sequence[SearchPool]) -> tuple[float | None, float | None]:
        """The mean over pools, shots and seeds, None if the trial is pruned; and that on the early images."""
        pairs = [(method, pool) for method in work.methods for pool in pools]
        if work.rollout is not None:
            from cdfsl_bench.analysis.faithfulness import search_faithfulness

            return fmean(
                search_faithfulness(
                    self.evaluator, method, work.rollout, pool.images, sampling, sampling.episodes
                )
                for method, pool in pairs
                for sampling in pool.samplings
            ), None
        early_scores = []
        for method, pool in pairs:
            if pool.early is not None:
                images = pool.images.subset(pool.early)
                features = self._extract(method, images, work.keep)
                early_scores.append(
                    self._accuracy(method, features, images, fit_samplings(images, pool.samplings))
                )
        early = fmean(early_scores) if early_scores else None
        if early is not None and work.prune_below is not None and early < work.prune_below:
            return None, early
        return fmean(
            self._accuracy(method, self._whole(method, pool, work.keep), pool.images, pool.samplings)
            for method, pool in pairs
        ), early

    def _whole(self, method: Method, pool: SearchPool, keep: tuple[int, ...]) -> Tensor:
        if pool.early is None:
            return self._extract(method, pool.images, keep)
        features = torch.cat([self._extract(method, part, keep) for part in pool.parts])
        return features[np.argsort(np.argsort(~pool.early, kind="stable"))]

    def _extract(self, method: Method, images: ImageSet, keep: tuple[int, ...]) -> Tensor:
        name = method.features_name(images.key, method.backbone.preprocessing)
        if name not in self._features:
            self._features[name] = self.evaluator.trial_features(method, images, keep)
            if len(self._features) > FEATURE_SETS_KEPT:
                self._features.popitem(last=False)
        return self._features[name]

    def _accuracy(
        self, method: Method, features: Tensor, images: ImageSet, samplings: Sequence[Sampling]
    ) -> float:
        self.episodes += sum(sampling.episodes for sampling in samplings)
        return fmean(
            self.evaluator.accuracy(method, features, images.labels, sampling) for sampling in samplings
        )

"""What a search maximises: one trial's score on the search pools."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from cdfsl_bench.data import ImageSet
from cdfsl_bench.fewshot.episodes import Episodes, episodes_of
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.scoring import EpisodeScorer, find_head
from cdfsl_bench.fewshot.temperatures import fit_temperatures
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.sweep.planning.selection import SearchPool, fit_samplings
from cdfsl_bench.sweep.planning.trial import TrialWork

# Every trial meets the same episodes, so those of a sampling with up to this many queries are drawn once.
KEPT_QUERIES = 2_000_000


class Scorer:
    def __init__(
        self, evaluator: Evaluator, advance: Callable[[int], object] = lambda episodes: None
    ) -> None:
        self.evaluator, self._advance = evaluator, advance
        # Episodes scored since the start, for the worker's metrics.
        self.episodes = 0
        self._drawn: dict[tuple[str, str], list[Episodes]] = {}

    def fit(
        self, work: TrialWork, pools: Sequence[SearchPool]
    ) -> tuple[TrialWork, dict[str, list[float]], list[float]]:
        """The trial at the temperatures that a gradient finds, those by dimension, and the loss at each step."""
        groups, ends = [each.blocks for each in work.to_fit], (work.to_fit[0].low, work.to_fit[0].high)
        images, seed = [pool.images for pool in pools], pools[0].samplings[0].seed
        taus, curve = fit_temperatures(self.evaluator, work.methods, images, groups, ends, seed)
        by_block = {
            block: tuple(values) for group, values in zip(groups, taus, strict=True) for block in group
        }
        adjustment = work.methods[0].adjustment.replace(tau=work.methods[0].adjustment.tau | by_block)
        fitted = replace(work, methods=tuple(each.replace(adjustment=adjustment) for each in work.methods))
        return fitted, {each.name: values for each, values in zip(work.to_fit, taus, strict=True)}, curve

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
                images = pool.parts[0]
                extract = partial(self._extract, work, images=images)
                early_scores.append(
                    self.accuracy(method, extract, images, fit_samplings(images, pool.samplings))
                )
        early = fmean(early_scores) if early_scores else None
        if early is not None and work.prune_below is not None and early < work.prune_below:
            return None, early
        return fmean(
            self.accuracy(method, partial(self._whole, work, pool=pool), pool.images, pool.samplings)
            for method, pool in pairs
        ), early

    def accuracy(
        self,
        method: Method,
        features_of: Callable[[Method], Tensor],
        images: ImageSet,
        samplings: Sequence[Sampling],
    ) -> float:
        queries = [each.episodes * each.count_queries(len(images.classes), len(images)) for each in samplings]
        features = features_of(method)
        named = (
            self.evaluator.named(method, images, features_of(method.text_view)) if method.uses_names else None
        )
        is_right, shares = EpisodeScorer(features, find_head(method.head), sum(queries), named=named), []
        for sampling, asked in zip(samplings, queries, strict=True):
            chunks, key = episodes_of(images, sampling), (images.key, sampling.key)
            if asked <= KEPT_QUERIES and key not in self._drawn:
                self._drawn[key] = list(chunks)
            right = total = 0
            for chunk in self._drawn.get(key, chunks):
                right, total = right + int(is_right(chunk).sum()), total + chunk.query.size
                self._advance(len(chunk))
            shares.append(right / total)
            self.episodes += sampling.episodes
        return 100 * fmean(shares)

    def _whole(self, work: TrialWork, method: Method, pool: SearchPool) -> Tensor:
        if pool.early is None:
            return self._extract(work, method, pool.images)
        features = torch.cat([self._extract(work, method, part) for part in pool.parts])
        return features[np.argsort(np.argsort(~pool.early, kind="stable"))]

    def _extract(self, work: TrialWork, method: Method, images: ImageSet) -> Tensor:
        shared = work.shared_parts
        return self.evaluator.features(
            method, images, also=shared or (), keep=work.keep, on_disk=shared is not None
        )

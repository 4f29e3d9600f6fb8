"""Everything that `analyze` measures on one data set."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from cdfsl_bench.analysis.ablation import ablated_features
from cdfsl_bench.analysis.measures import cls_weight, spread
from cdfsl_bench.analysis.trace import batches, trace
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.pools import pick
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.fewshot.halves import half_pools
from cdfsl_bench.fewshot.room import check_pool, fitted_to
from cdfsl_bench.fewshot.scoring import find_head, score
from cdfsl_bench.records.base import Record, seed_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Groups, Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.records.values import Tau


class Scope(Record):
    """How much of each set to look at, and the temperatures that the curves pass through besides 1."""

    sampling: Sampling = Sampling()
    groups: Literal["auto", Groups] = "auto"
    classes: Annotated[int, Field(ge=2)] = 10
    images_per_class: Annotated[int, Field(ge=2)] = 20
    curve_tau: Annotated[tuple[Tau, ...], Field(max_length=20, validate_default=True)] = (0, 0.5, 2)

    @field_validator("curve_tau")
    @classmethod
    def _pass_through_one(cls, taus: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({*taus, 1.0}))


@dataclass(frozen=True, eq=False)
class Scored:
    features: Tensor
    scores: Scores


@dataclass(frozen=True, eq=False)
class Domain:
    """by_image: for each measure, (images, blocks). curves: scores by (block, tau)."""

    name: str
    pool: ImageSet
    sampling: Sampling
    by_image: dict[str, np.ndarray]
    method: Scored
    ablation: dict[str, Scored]
    curves: dict[tuple[int, float], Scores]

    @property
    def by_block(self) -> dict[str, np.ndarray]:
        return {measure: values.mean(axis=0) for measure, values in self.by_image.items()}

    @cached_property
    def halves(self) -> list[np.ndarray]:
        return half_pools(self.pool, self.sampling.seed)


def choose_pool(images: ImageSet, scope: Scope) -> ImageSet:
    """A seeded draw of classes and of their images, or an error if it could serve no episode."""
    sampling = scope.sampling
    if scope.classes < sampling.count_ways(scope.classes) or scope.images_per_class <= sampling.shots:
        raise InputError(
            f"{sampling.ways}-way {sampling.shots}-shot episodes need --classes of at least {sampling.ways} "
            f"and --images-per-class of at least {sampling.shots + 1}. Raise them, or lower --ways or --shots."
        )
    check_pool(images, sampling.replace(queries=1))
    seed = seed_of("analysis", sampling.seed)
    wanted = np.minimum(images.counts, scope.images_per_class)
    wanted[np.random.PCG64(seed).random_raw(len(wanted)).argsort()[scope.classes :]] = 0
    chosen = pick(images, wanted, seed) & (wanted[images.labels] > 0)
    # Nothing is split here, so a class that whole groups left short takes single images.
    for label in np.flatnonzero(wanted):
        missing = wanted[label] - np.count_nonzero(chosen[images.labels == label])
        chosen[np.flatnonzero(~chosen & (images.labels == label))[: max(missing, 0)]] = True
    return images.subset(chosen)


def check_without_names(method: Method) -> None:
    if method.uses_names:
        raise InputError(
            "`analyze` studies features, in which the classes' names have no part. Use a head without them."
        )


def pass_count(method: Method, scope: Scope) -> int:
    """How many times `measure_domain` reports each image as done."""
    taus = [method.adjustment.at(block)[0] for block in range(method.backbone.depth)]
    return 2 + sum(tau != own for tau in scope.curve_tau for own in taus)


def measure_domain(evaluator: Evaluator, method: Method, name: str, pool: ImageSet, scope: Scope) -> Domain:
    check_without_names(method)
    sampling = fitted_to(pool.labels, pool.splits, len(pool.classes), scope.sampling) or scope.sampling

    def scored(features: Tensor) -> Scored:
        return Scored(features, score(features, pool, sampling, find_head(method.head))[0])

    sampling = with_groups(sampling, pool, scope.groups)
    by_image, ablated = _trace_pool(evaluator, method, pool)
    blocks, adjustment = range(method.backbone.depth), method.adjustment
    own = scored(evaluator.features(method, pool, keep=blocks, on_disk=False))
    curves = {}
    for block in reversed(blocks):
        for tau in scope.curve_tau:
            changed = method.replace(adjustment=adjustment.replace(tau=adjustment.tau | {block: tau}))
            point = (
                own
                if changed == method
                else scored(evaluator.features(changed, pool, keep=[block], on_disk=False))
            )
            curves[block, tau] = point.scores
    ablation = {variant: scored(features) for variant, features in ablated.items()}
    return Domain(name, pool, sampling, by_image, own, ablation, curves)


def _trace_pool(
    evaluator: Evaluator, method: Method, pool: ImageSet
) -> tuple[dict[str, np.ndarray], dict[str, Tensor]]:
    """Only these few numbers and features outlive a batch."""
    extractor = evaluator.extractor(method)
    vit = extractor.vit
    pixels = load_pixels(pool, method.backbone.preprocessing, evaluator.workdir.cache)
    means: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(pool), vit.depth)))
    ablated = defaultdict(list)
    for batch in batches(extractor, len(pool)):
        for block, step in enumerate(trace(vit, pixels[batch], method.adjustment)):
            for kind, rows in {
                "attention": step.maps[:, :, 0],
                "activation": step.activation[:, None],
            }.items():
                values = {"cls": cls_weight(rows), "spread": spread(rows, vit.prefix_tokens)}
                for measure, each in values.items():
                    means[f"{kind}-{measure}"][batch, block] = each.mean(dim=1).cpu().numpy()
        for variant, features in ablated_features(vit, step.tokens, method.adjustment.at(block)[1]).items():
            ablated[variant].append(features)
        evaluator.advance(len(step.tokens))
    return dict(means), {variant: torch.cat(parts) for variant, parts in ablated.items()}

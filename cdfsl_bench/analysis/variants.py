"""How a sweep's varied rows differ in domain similarity and accuracy, over their training seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cdfsl_bench.analysis.domain import Domain, check_without_names
from cdfsl_bench.analysis.measures import cka
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.scoring import find_head, score
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import Estimate, as_scores, average
from cdfsl_bench.stats.seeds import Replicates, paired


@dataclass(frozen=True, eq=False)
class Variant:
    """One row. `similarity` is the targets' mean CKA to the source; `accuracy` has an entry for each target."""

    name: str
    similarity: Replicates
    accuracy: list[Replicates]

    def gains_over(self, other: "Variant") -> tuple[Estimate, Estimate]:
        """In similarity, and in the targets' mean accuracy."""
        by_target = [paired(*pair) for pair in zip(self.accuracy, other.accuracy, strict=True)]
        return paired(self.similarity, other.similarity), average(by_target)


def measure_variant(
    evaluator: Evaluator, name: str, methods: Mapping[int | None, Method], domains: Sequence[Domain]
) -> Variant:
    """`methods` are by training seed. The first domain is the source."""
    similarity: dict[int | None, Scores] = {}
    accuracy: list[dict[int | None, Scores]] = [{} for _ in domains[1:]]
    for seed, method in methods.items():
        check_without_names(method)
        features = [evaluator.features(method, domain.pool).cpu() for domain in domains]
        similarity[seed] = _similarity(features, domains)
        for by_seed, target, of_target in zip(accuracy, domains[1:], features[1:], strict=True):
            by_seed[seed] = score(of_target, target.pool, target.sampling, find_head(method.head))[0]
    return Variant(name, Replicates(similarity), [Replicates(each) for each in accuracy])


def _similarity(features: Sequence[Tensor], domains: Sequence[Domain]) -> Scores:
    """The targets share each half of the source, so the interval knows that they share its luck."""

    def mean_cka(source: Tensor, *targets: Tensor) -> float:
        return float(np.mean([cka(source, target) for target in targets]))

    on_halves = [
        mean_cka(*(each[half] for each, half in zip(features, halves, strict=True)))
        for halves in zip(*(domain.halves for domain in domains), strict=True)
    ]
    return as_scores(mean_cka(*features), on_halves)

"""The claims of Zou et al. (2024), each as a difference that is positive if the claim is true."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cdfsl_bench.analysis.domain import Domain
from cdfsl_bench.analysis.variants import Variant
from cdfsl_bench.stats.intervals import Estimate, as_scores, average, difference, estimate

VERDICTS = {1: "holds", -1: "does not hold", 0: "too small a run to tell"}


@dataclass(frozen=True)
class Claim:
    text: str
    measure: str
    gap: Estimate
    digits: int

    @property
    def verdict(self) -> str:
        return VERDICTS[self.gap.sign]


def claims(domains: Sequence[Domain], variants: Sequence[Variant]) -> Iterator[Claim]:
    """The first domain is the source, and the first variant is what the others are compared with."""
    source, *targets = domains
    for measure, label in (("attention-cls", "CLS attention"), ("attention-spread", "Attention spread")):
        gap = _targets_less_source(domains, measure)
        yield Claim(f"{label} is higher on targets", "targets less source, mean of blocks", gap, 4)

    def last_block(domain: Domain, ours: str, theirs: str) -> Estimate:
        return estimate(difference(domain.ablation[ours].scores, domain.ablation[theirs].scores))

    yield Claim(
        "The last query-key relation helps the source",
        "default less average attention, points",
        last_block(source, "default", "average"),
        2,
    )
    yield Claim(
        "The last query-key relation hurts the targets",
        "average less default attention, points",
        average([last_block(target, "average", "default") for target in targets]),
        2,
    )
    for variant in variants[1:]:
        first = variants[0]
        similarity, accuracy = variant.gains_over(first)
        yield Claim(
            f"{variant.name} raises domain similarity", f"CKA less that of {first.name}", similarity, 4
        )
        yield Claim(f"{variant.name} raises target accuracy", f"points over {first.name}", accuracy, 2)


def _targets_less_source(domains: Sequence[Domain], measure: str) -> Estimate:
    """The sets share no images, so nothing pairs: the interval has the luck of both sides."""
    values = [domain.by_image[measure].mean(axis=1) for domain in domains]

    def gap(source: np.ndarray, *targets: np.ndarray) -> float:
        return float(np.mean([target.mean() for target in targets]) - source.mean())

    on_halves = [
        gap(*(each[half] for each, half in zip(values, halves, strict=True)))
        for halves in zip(*(domain.halves for domain in domains), strict=True)
    ]
    return estimate(as_scores(gap(*values), on_halves))

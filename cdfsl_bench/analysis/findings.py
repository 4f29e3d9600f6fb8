"""From the measurements on a source and its targets to tables, each with its chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.analysis import charts
from cdfsl_bench.analysis.claims import claims
from cdfsl_bench.analysis.domain import Domain
from cdfsl_bench.analysis.measures import cka
from cdfsl_bench.analysis.variants import Variant
from cdfsl_bench.charts import Grid
from cdfsl_bench.stats.intervals import average, difference, estimate

INTERVALS = "± is the 95% half-width over episodes and images, paired for a change."
BY_BLOCK = {
    "attention-cls": ("CLS attention", "the CLS token's entry in its own L2-normalised attention row"),
    "attention-spread": ("Attention spread", "the L1 norm of the CLS row's L2-normalised patch entries"),
    "activation-cls": ("CLS activation", "the CLS token's entry in the L2-normalised mean MLP outputs"),
    "activation-spread": ("Activation spread", "the L1 norm of the patches' L2-normalised mean MLP outputs"),
}


@dataclass(frozen=True, eq=False)
class Finding:
    name: str
    caption: str
    columns: list[str]
    rows: list[list[Any]]
    figure: Grid | None

    @property
    def content(self) -> dict[str, Any]:
        """As an artifact holds it."""
        return {"caption": self.caption, "table": {"columns": self.columns, "rows": self.rows}}


def findings(domains: Sequence[Domain], variants: Sequence[Variant] = ()) -> Iterator[Finding]:
    """The first domain is the source."""
    yield _similarity(domains)
    for measure, (label, meaning) in BY_BLOCK.items():
        series = {domain.name: domain.by_block[measure] for domain in domains}
        rows = [
            [str(block), *(_round(value, 3) for value in values)]
            for block, values in enumerate(zip(*series.values(), strict=True))
        ]
        figure = charts.block_chart(series, label)
        yield Finding(measure, f"{label} by block: {meaning}.", ["block", *series], rows, figure)
    yield _ablation(domains)
    if any(tau != 1 for _, tau in domains[0].curves):
        yield _tau_curves(domains)
    if variants:
        yield _variants(variants)
    yield _claims(domains, variants)


def _similarity(domains: Sequence[Domain]) -> Finding:
    similarities = {each.name: cka(domains[0].method.features, each.method.features) for each in domains[1:]}
    rows = []
    for domain in domains:
        accuracy = estimate(domain.method.scores)
        sizes = len(domain.pool.classes), len(domain.pool), domain.sampling.queries
        values = _round(accuracy.mean), _round(accuracy.ci_data), _round(similarities.get(domain.name), 3)
        rows.append([domain.name, *sizes, *values])
    return Finding(
        "similarity",
        f"Accuracy in percent, and linear CKA between each target's features and the source's. {INTERVALS}",
        ["data set", "classes", "images", "queries", "accuracy", "±", "CKA"],
        rows,
        charts.similarity_chart(similarities),
    )


def _ablation(domains: Sequence[Domain]) -> Finding:
    source = domains[0]
    changes: dict[str, list[Any]] = {domain.name: [] for domain in domains}
    rows: list[list[Any]] = []
    similarities = []
    for domain in domains:
        similarities.append(
            [cka(source.ablation[name].features, each.features) for name, each in domain.ablation.items()]
        )
        for (variant, scored), similarity in zip(domain.ablation.items(), similarities[-1], strict=True):
            change = estimate(difference(scored.scores, domain.ablation["default"].scores))
            changes[domain.name].append(change)
            values = map(_round, (estimate(scored.scores).mean, change.mean, change.ci_data))
            rows.append([domain.name, variant, *values, None if domain is source else _round(similarity, 3)])
    return Finding(
        "ablation",
        f"The last block with its attention removed or replaced. Changes are from default attention. {INTERVALS}",
        ["data set", "attention", "accuracy", "change", "±", "CKA"],
        rows,
        charts.ablation_chart(list(source.ablation), changes, similarities[1:]),
    )


def _tau_curves(domains: Sequence[Domain]) -> Finding:
    blocks, taus = (sorted(set(each)) for each in zip(*domains[0].curves, strict=True))
    changes = {
        domain.name: [
            [estimate(difference(domain.curves[block, tau], domain.method.scores)) for tau in taus]
            for block in blocks
        ]
        for domain in domains
    }
    rows = [
        [name, str(block), *(_round(value) for each in curve for value in (each.mean, each.ci_data))]
        for name, curves in changes.items()
        for block, curve in enumerate(curves)
    ]
    return Finding(
        "tau",
        f"The change in accuracy, in points, when one block takes another temperature. {INTERVALS}",
        ["data set", "block", *(column for tau in taus for column in (f"τ={tau:g}", "±"))],
        rows,
        charts.tau_chart(taus, changes),
    )


def _variants(variants: Sequence[Variant]) -> Finding:
    first, rows, similarities, accuracies = variants[0], [], [], []
    for variant in variants:
        similarity, accuracy = variant.gains_over(first)
        similarities.append(similarity)
        accuracies.append(accuracy)
        mean_accuracy = average([estimate(each.mean) for each in variant.accuracy]).mean
        rows.append(
            [
                variant.name,
                len(variant.similarity.by_seed),
                _round(estimate(variant.similarity.mean).mean, 4),
                _round(similarity.mean, 4),
                _round(similarity.ci_data, 4),
                _round(mean_accuracy, 2),
                _round(accuracy.mean, 2),
                _round(accuracy.ci_data, 2),
            ]
        )
    return Finding(
        "compared",
        "CKA to the source and accuracy in percent, as means over targets and training seeds. Changes are "
        "from the first row. ± is the paired 95% half-width over episodes, images and seeds.",
        ["row", "seeds", "CKA", "change", "±", "accuracy", "change", "±"],
        rows,
        charts.variants_chart([each.name for each in variants], similarities, accuracies),
    )


def _claims(domains: Sequence[Domain], variants: Sequence[Variant]) -> Finding:
    rows = []
    for claim in claims(domains, variants):
        figures = _round(claim.gap.mean, claim.digits), _round(claim.gap.ci_data, claim.digits)
        rows.append([claim.text, claim.measure, *figures, claim.verdict])
    return Finding(
        "claims",
        "A claim holds if its difference is above 0 by more than its 95% half-width, and does not if it is "
        "that far below. Targets count as their mean.",
        ["claim", "measure", "difference", "±", "verdict"],
        rows,
        None,
    )


def _round(value: float | None, digits: int = 1) -> float | None:
    return None if value is None else round(float(value), digits) + 0.0  # The sum turns -0.0 into 0.0.

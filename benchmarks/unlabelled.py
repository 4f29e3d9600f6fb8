"""What unlabelled images buy: the row `unlabelled-metric`, `fit --unlabelled`, and what else `fit` finds.

    python -m benchmarks.unlabelled SAMPLES [--only row fit suspects int8 adjusted tau] [--model M]

Each image passes through the backbone at 112 pixels once, and every draw then runs the product's own code on the
stored features. The metric's constants were chosen on splits 100 and 101 of the first four samples.
"""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.familiarity import views_of
from cdfsl_bench.classifier.fitting import Decision, decide
from cdfsl_bench.classifier.linear import logits_of
from cdfsl_bench.classifier.recipes import Wanted
from cdfsl_bench.classifier.unlabelled import is_of_their_kind
from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.pools import cap, split_for_search
from cdfsl_bench.encoder.hardware import prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator, parts_on_the_way
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.fewshot.neighbours import NeighbourMetric, fit_neighbours
from cdfsl_bench.fewshot.room import fitted_to
from cdfsl_bench.fewshot.scoring import score
from cdfsl_bench.fewshot.temperatures import fit_temperatures
from cdfsl_bench.heads import HEADS
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.features import ALL_IMAGES, Metric
from cdfsl_bench.records.method import Method, paper_adjustment
from cdfsl_bench.records.options import DEFAULT_MODEL
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import difference, estimate

# Images of each class. Half are the unlabelled pool.
SAMPLES = {
    "eurosat": 100,
    "cropdiseases": 90,
    "isic": 100,
    "miniimagenet": 40,
    "bloodcells": 100,
    "plankton": 80,
}
SIZE, SPLITS, DRAWS, EPISODES = 112, (0, 1, 2), 10, 600
ANY_POOL = Metric(
    pool="",
    images=0,
    data=Data(data="pool"),
    selection=ALL_IMAGES,
    seed=0,
    images_per_class=0,
    labelled=False,
)


class Sample:
    def __init__(self, images: ImageSet, method: Method, evaluator: Evaluator) -> None:
        self.images, self.method, self.evaluator, self._features = images, method, evaluator, {}

    def features(self, method: Method) -> Tensor:
        if (key := method.replace(head="prototype").key) not in self._features:
            also = parts_on_the_way(method, len(self.images))
            self._features[key] = self.evaluator.features(method, self.images, also=also)
        return self._features[key]

    def views(self, rows: np.ndarray, **changes: Any) -> list[Tensor]:
        method = Wanted(self.method, unlabelled=ANY_POOL).recipes()[0].method.replace(**changes)
        return [self.features(view)[rows] for view in method.views]

    def parts(self, rows: np.ndarray) -> list[Tensor]:
        return [self.features(view)[rows] for view in views_of(self.method)]

    def halves(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        in_pool = self.images.among(split_for_search(self.images, seed).search)
        return np.flatnonzero(in_pool), np.flatnonzero(~in_pool)

    def metric(self, pool: np.ndarray, **changes: Any) -> NeighbourMetric:
        return fit_neighbours(self.views(pool, **changes), self.images.groups[pool])

    def scores(self, features: Tensor, rows: np.ndarray, shots: int, head: str) -> Scores:
        pool, sampling = self.images.subset(rows), Sampling(shots=shots, episodes=EPISODES)
        sampling = fitted_to(pool.labels, pool.splits, len(pool.classes), sampling) or sampling
        return score(features, pool, with_groups(sampling, pool, "auto"), HEADS[head])[0]

    def gains(self, seed: int, **changes: Any) -> list[list[float]]:
        """At 1 shot and at 5: the row's gain over `pretrained`, and its interval."""
        pool, others = self.halves(seed)
        ours, plain = (
            self.metric(pool, **changes)(*self.views(others, **changes)),
            self.features(self.method)[others],
        )
        gaps = [
            estimate(
                difference(
                    self.scores(ours, others, shots, "lda"), self.scores(plain, others, shots, "prototype")
                )
            )
            for shots in (1, 5)
        ]
        return [[gap.mean, gap.ci_data or np.nan] for gap in gaps]

    def draw(self, rows: np.ndarray, shots: int, seed: int) -> np.ndarray:
        """Images of separate groups, so many of each class."""
        shuffled = np.random.default_rng(seed).permutation(rows)
        shuffled = shuffled[np.sort(np.unique(self.images.groups[shuffled], return_index=True)[1])]
        labels = self.images.labels[shuffled]
        return np.sort(np.concatenate([shuffled[labels == each][:shots] for each in np.unique(labels)]))

    def placed(self, method: Method, rows: np.ndarray, metric: NeighbourMetric | None) -> Tensor:
        return metric(*self.views(rows)) if metric and method.metric else self.features(method)[rows]

    def fit(
        self, known: np.ndarray, metric: NeighbourMetric | None, images: ImageSet | None = None
    ) -> Decision:
        wanted = Wanted(self.method, unlabelled=ANY_POOL if metric else None)
        return decide(
            [wanted],
            images or self.images.subset(known),
            lambda method: self.placed(method, known, metric),
            search=False,
        )

    def accuracy(self, decision: Decision, rows: np.ndarray, metric: NeighbourMetric | None) -> float:
        logits = logits_of(decision.head, self.placed(decision.recipe.method, rows, metric).numpy())
        return 100 * np.mean(logits.argmax(axis=1) == self.images.labels[rows])


def show(title: str, rows: Iterable[Any]) -> None:
    """Each of `rows` is one sample's figures."""
    rows = np.array(list(rows))
    cells = [" / ".join(f"{value:+.1f}" for value in np.ravel(row)) for row in [*rows, rows.mean(axis=0)]]
    print(f"| {title} |", " | ".join(cells), "|", flush=True)


def row(samples: list[Sample]) -> None:
    gains = np.array([[sample.gains(seed) for seed in SPLITS] for sample in samples]).mean(axis=1)
    show("the row's gain", gains[..., 0])
    show("one split's interval", gains[..., 1])


def adjusted(samples: list[Sample]) -> None:
    change = {"adjustment": paper_adjustment(samples[0].method.backbone.depth)}
    gains = np.array([[sample.gains(seed, **change) for seed in SPLITS] for sample in samples]).mean(axis=1)
    show("under the paper's adjustment", gains[..., 0])


def tau(samples: list[Sample]) -> None:
    """Clusters under the metric stand in for labels in the gradient fit, and the metric is then fitted again."""
    rows = []
    for sample in samples:
        pool, _ = sample.halves(0)
        clusters = KMeans(len(pool) // 20, random_state=0).fit_predict(sample.metric(pool).smoothed)
        named = replace(
            sample.images.subset(pool),
            labels=clusters.astype(np.int64),
            classes=tuple(map(str, np.unique(clusters))),
        )
        wide = sample.method.replace(
            features=Wanted(sample.method, unlabelled=ANY_POOL).recipes()[0].method.features
        )
        blocks = [[block] for block in range(wide.backbone.depth)]
        taus, _ = fit_temperatures(sample.evaluator, [wide], [named], blocks, (0, 3), seed=0)
        fitted = sample.gains(0, adjustment={"tau": dict(enumerate(taus))})
        rows.append(np.subtract(fitted, sample.gains(0))[:, 0])
    show("τ fitted to neighbours, less the row", rows)


def fit(samples: list[Sample]) -> None:
    table: dict[str, list[np.ndarray]] = {}
    for index, sample in enumerate(samples):
        pool, others = sample.halves(0)
        stranger, labels = samples[index - 1], sample.images.labels[pool]
        rank = np.arange(len(pool)) - np.searchsorted(labels, labels)
        # The last class keeps a tenth of its images.
        uneven = pool[rank < sample.images.counts[labels] / 2 * 0.1 ** (labels / labels.max())]
        pools = {
            "the pool adds": (sample, pool),
            "an uneven pool adds": (sample, uneven),
            "a pool of another sample adds": (stranger, stranger.halves(0)[0]),
        }
        metrics = {name: owner.metric(members) for name, (owner, members) in pools.items()}
        rows: dict[str, list[float]] = {}
        for shots in (2, 5):
            for seed in range(DRAWS):
                known = sample.draw(others, shots, seed)
                new = others[~np.isin(sample.images.groups[others], sample.images.groups[known])]
                plain = sample.fit(known, None)
                found = {"plain `fit`": sample.accuracy(plain, new, None)}
                for name, metric in metrics.items():
                    owner, members = pools[name]
                    alike = is_of_their_kind(
                        owner.parts(members), owner.images.groups[members], sample.parts(known)
                    )
                    decision = sample.fit(known, metric) if alike else plain
                    accuracy = sample.accuracy(decision, new, metric)
                    found[name] = accuracy - found["plain `fit`"]
                    if name == "the pool adds":
                        gain = sample.accuracy(decision, pool, metric) - sample.accuracy(plain, pool, None)
                        found["on the pool's own images, it adds"] = gain
                        low, high = decision.report.interval
                        found["the interval holds, in percent"] = 100 * (low <= accuracy <= high)
                for name, value in found.items():
                    rows.setdefault(name, []).append(value)
        for name, values in rows.items():
            table.setdefault(name, []).append(np.reshape(values, (2, DRAWS)).mean(axis=1))
    for name, values in table.items():
        show(f"2 / 5 labels: {name}", values)


def suspects(samples: list[Sample]) -> None:
    """With 20 images a class, of whose labels 5% are swapped."""
    rows = []
    for sample in samples:
        found = []
        for seed in range(DRAWS):
            known, random = sample.draw(np.arange(len(sample.images)), 20, seed), np.random.default_rng(seed)
            images = sample.images.subset(known)
            swapped, labels = random.choice(len(known), len(known) // 20, replace=False), images.labels.copy()
            labels[swapped] = (labels[swapped] + random.integers(1, len(images.classes), len(swapped))) % len(
                images.classes
            )
            listed = [
                each.image for each in sample.fit(known, None, replace(images, labels=labels)).report.suspects
            ]
            paths = images.paths[swapped]
            found.append(
                [
                    100 * np.isin(paths, listed).mean(),
                    100 * np.isin(paths, listed[: len(paths)]).mean(),
                    len(listed),
                ]
            )
        rows.append(np.mean(found, axis=0))
    show("swapped labels listed / at the top / suspects", rows)


def int8(samples: list[Sample]) -> None:
    rows = []
    for sample in samples:
        everything, changes = np.arange(len(sample.images)), []
        for method in (sample.method, Wanted(sample.method).recipes()[0].method):
            exact, rounded = (
                sample.scores(
                    sample.features(method.replace(precision=each)), everything, 5, str(method.head)
                )
                for each in ("fp32", "int8")
            )
            changes.append(estimate(difference(rounded, exact)).mean)
        rows.append(changes)
    show("int8 less fp32 at 5 shots: plain CLS / `multi-block`", rows)


def main() -> None:
    parts = {each.__name__: each for each in (row, fit, suspects, int8, adjusted, tau)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="SAMPLES", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=["row", "fit", "suspects"])
    parser.add_argument("--samples", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--workdir", type=Path, default=Path("cdfsl-runs"))
    arguments = parser.parse_args()
    prepare_process()
    workdir = Workdir(arguments.workdir)
    builder, evaluator = Builder(workdir, Path.cwd()), Evaluator(workdir, torch.device("cpu"))
    method, samples = builder.build({"model": arguments.model, "image_size": SIZE}), []
    for name in arguments.samples:
        place = str(arguments.folder.resolve() / f"{name}.zip")
        images = builder.open(Data(data=place, split="test" if name == "miniimagenet" else None))
        samples.append(Sample(images.subset(cap(images, SAMPLES[name], seed=0)), method, evaluator))
    print(f"| {arguments.model} |", " | ".join(arguments.samples), "| Mean |")
    for name in arguments.only:
        parts[name](samples)


if __name__ == "__main__":
    main()

"""What `fit` gives from 8 images a class: accuracy, its interval, `unfamiliar`, and what to label next.

Run as `python -m benchmarks.classifier SAMPLES`, where the folder holds the five sample archives. Each image
passes through the default backbone at 112 pixels once; every draw then runs `fit`'s own code on the stored features.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from cdfsl_bench.api.method import choose_method
from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.familiarity import fit_familiarity, views_of
from cdfsl_bench.classifier.fitting import Decision, decide
from cdfsl_bench.classifier.linear import logits_of
from cdfsl_bench.classifier.recipes import Recipe, Wanted, default_methods
from cdfsl_bench.data import open_data
from cdfsl_bench.data.decode import Reducing
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.hardware import prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method

SIZE, SHOTS, DRAWS, INTERVAL_DRAWS, ADDED = 112, 8, 8, 100, 40
RANDOM_DRAWS = 45
IMAGES_PER_CLASS = {
    "cropdiseases": 90,
    "eurosat": 100,
    "miniimagenet": 40,
    "isic": 45,
    "chestx": 30,
    "digits": 25,
}


class Sample:
    """A pool's features, and classifiers fitted on some of its images."""

    def __init__(self, name: str, folder: Path, method: Method, workdir: Workdir) -> None:
        place = name if name == "digits" else str(folder / f"{name}.zip")
        images = open_data(Data(data=place, split="test" if name == "miniimagenet" else None), workdir)
        self.pool, self.method = images.subset(cap(images, IMAGES_PER_CLASS[name], 0)), method
        evaluator, preprocessing = (
            Evaluator(workdir, torch.device("cpu")),
            Reducing(size=SIZE, crop=False, reduce=True),
        )
        multi = default_methods(method)[0]
        self.features = {
            each.features: evaluator.features(each, self.pool, preprocessing) for each in (multi, method)
        }
        self.views = [evaluator.features(view, self.pool, preprocessing) for view in views_of(method)]

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The labelled images, and all that share no group with them."""
        random, labels, groups = np.random.default_rng(seed), self.pool.labels, self.pool.groups
        picks = [
            random.choice(np.flatnonzero(labels == each), SHOTS, replace=False) for each in np.unique(labels)
        ]
        known = np.sort(np.concatenate(picks))
        return known, np.flatnonzero(~np.isin(groups, groups[known]))

    def fit(self, known: np.ndarray, recipe: Recipe | None = None) -> Decision:
        """Plain `fit`, or with a recipe the one that options name."""
        return decide(
            [Wanted(recipe.method, True, True, recipe.scale_channels) if recipe else Wanted(self.method)],
            self.pool.subset(known),
            lambda method: self.features[method.features][known],
            search=False,
        )

    def shares(self, decision: Decision, others: np.ndarray) -> np.ndarray:
        features = self.features[decision.recipe.method.features][others].numpy()
        return softmax(decision.calibration * logits_of(decision.head, features), axis=1)

    def accuracy(self, decision: Decision, others: np.ndarray) -> float:
        return 100 * np.mean(self.shares(decision, others).argmax(axis=1) == self.pool.labels[others])


def accuracies(sample: Sample, seeds: range) -> dict[str, float]:
    unscaled = Recipe(default_methods(sample.method)[0])
    recipes = {"last, prototype": Recipe(sample.method), "multi-block, lda": unscaled, "plain fit": None}
    draws = [sample.draw(seed) for seed in seeds]
    return {
        name: np.mean([sample.accuracy(sample.fit(known, recipe), others) for known, others in draws])
        for name, recipe in recipes.items()
    }


def coverage(sample: Sample, seeds: range) -> dict[str, float]:
    rows = []
    for known, others in map(sample.draw, seeds):
        decision = sample.fit(known)
        true, (low, high) = sample.accuracy(decision, others), decision.report.interval
        far = decision.recipe.method.features != "last"
        rows.append([100 * (low <= true <= high), true, decision.report.accuracy, 100 * far])
    return dict(zip(["held", "true", "reported", "multi-block"], np.mean(rows, axis=0), strict=True))


def on_random_labels(sample: Sample, seeds: range) -> dict[str, float]:
    """A draw's images, with their labels dealt out again."""
    rows, chance = [], 100 / len(sample.pool.classes)
    for seed in seeds:
        known, _ = sample.draw(seed)
        dealt = np.random.default_rng(seed).permutation(known)
        images = replace(sample.pool.subset(known), groups=sample.pool.groups[dealt])
        features = {name: each[dealt] for name, each in sample.features.items()}
        report = decide(
            [Wanted(sample.method)], images, lambda method, of=features: of[method.features], search=False
        ).report
        rows.append([report.accuracy - chance, 100 * (report.interval[0] > chance)])
    return dict(zip(["over chance", "interval above it"], np.mean(rows, axis=0), strict=True))


def marked(sample: Sample, samples: dict[str, Sample], seeds: range) -> dict[str, float]:
    rows = []
    for known, others in map(sample.draw, seeds):
        familiarity = fit_familiarity([view[known] for view in sample.views], sample.pool.groups[known])
        marks = [(each, familiarity.unfamiliar(each.views).numpy()) for each in samples.values()]
        rows.append([100 * np.mean(mark[others] if each is sample else mark) for each, mark in marks])
    return dict(zip(samples, np.mean(rows, axis=0), strict=True))


def labelling(sample: Sample, seeds: range) -> dict[str, float]:
    """Changes from labelling more of one half of the other images. The true one is on the second half."""
    rows = []
    for seed in seeds:
        known, others = sample.draw(seed)
        offered, tested = np.array_split(np.random.default_rng(seed).permutation(others), 2)
        before = sample.fit(known)
        doubtful = offered[sample.shares(before, offered).max(axis=1).argsort()]
        row = []
        for order in (doubtful, offered):
            after = sample.fit(np.union1d(known, order[:ADDED]))
            row += [sample.accuracy(after, tested) - sample.accuracy(before, tested)]
            row += [after.report.accuracy - before.report.accuracy]
        rows.append(row)
    names = ["doubtful: true", "doubtful: reported", "random: true", "random: reported"]
    return dict(zip(names, np.mean(rows, axis=0), strict=True))


def show(title: str, table: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    print(f"\n{title}\n{'':<14}" + "".join(f"{name:>20}" for name in next(iter(table.values()))))
    for name, row in table.items():
        print(f"{name:<14}" + "".join(f"{value:>20.1f}" for value in row.values()), flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--first-seed", type=int, default=0, help="Constants were chosen on seeds from 1000.")
    arguments = parser.parse_args()
    prepare_process()
    workdir, _ = find_places(None, None)
    method = choose_method({"image_size": SIZE, "precision": "fp32", "device": "cpu"}, workdir).method
    samples = {name: Sample(name, arguments.samples, method, workdir) for name in IMAGES_PER_CLASS}
    few, many = (
        range(arguments.first_seed, arguments.first_seed + count) for count in (DRAWS, INTERVAL_DRAWS)
    )

    right = show("Accuracy on other images", {name: accuracies(each, few) for name, each in samples.items()})
    marks = show("Marked unfamiliar", {name: marked(each, samples, few) for name, each in samples.items()})
    show(f"{ADDED} more labels", {name: labelling(each, few) for name, each in samples.items()})
    held = show(
        f"Over {INTERVAL_DRAWS} draws", {name: coverage(each, many) for name, each in samples.items()}
    )
    dealt = range(arguments.first_seed, arguments.first_seed + RANDOM_DRAWS)
    luck = show("On random labels", {name: on_random_labels(each, dealt) for name, each in samples.items()})
    near = right["miniimagenet"]
    targets = {
        "85% on CropDiseases and EuroSAT": all(
            right[name]["plain fit"] >= 85 for name in ("cropdiseases", "eurosat")
        ),
        "within 1 point of plain prototypes on miniImageNet": near["plain fit"]
        >= near["last, prototype"] - 1,
        "the interval holds in 90% of draws": all(row["held"] >= 90 for row in held.values()),
        "within 1 point of chance on random labels": np.mean([row["over chance"] for row in luck.values()])
        < 1,
        "marks at most 7% of the same domain": all(row[name] <= 7 for name, row in marks.items()),
        "marks 95% of each other sample": all(
            share >= 95 for name, row in marks.items() for other, share in row.items() if other != name
        ),
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

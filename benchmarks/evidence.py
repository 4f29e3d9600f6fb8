"""Is the map of `explain --classifier` faithful? Insertion minus deletion area, beside two controls.

    python -m benchmarks.evidence SAMPLE...

Each sample gets a classifier from 5 images a class, at 112 pixels. The curves follow the predicted class's probability.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from cdfsl_bench.analysis.evidence import GRID, fill_of, find_evidence
from cdfsl_bench.analysis.faithfulness import STEPS, centre_first, partial_images
from cdfsl_bench.api.method import choose_method
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitting import fit_classifier
from cdfsl_bench.classifier.labelling import Labeller
from cdfsl_bench.classifier.recipes import Wanted
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.data.pools import cap
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.seen import NOTHING
from cdfsl_bench.stats.intervals import student


def faithfulness(labeller: Labeller, pixels: np.ndarray, label: int, importance: np.ndarray) -> float:
    ranks = (-importance).ravel().argsort().argsort().reshape(importance.shape)
    inserted, deleted = np.split(
        labeller.shares(partial_images(pixels, ranks, fill_of(labeller)))[:, label], 2
    )
    return (inserted - deleted).sum() / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="+")
    parser.add_argument("--images", type=int, default=8, help="From each sample.")
    arguments, random, cpu, rows = parser.parse_args(), np.random.default_rng(0), torch.device("cpu"), []
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Workdir(Path(scratch))
        wanted = Wanted(choose_method({"image_size": 112, "device": "cpu"}, workdir).method)
        for sample in arguments.samples:
            images = open_data(Data(data=sample), workdir)
            known = cap(images, 5, seed=0)
            options = {"search": False, "crop": False, "progress": lambda *_: None}
            labeller = Labeller(
                fit_classifier([wanted], NOTHING, images.subset(known), None, workdir, cpu, **options), cpu
            )
            others = images.subset(
                np.sort(random.choice(np.flatnonzero(~known), arguments.images, replace=False))
            )
            for pixels in load_pixels(others, labeller.fitted.header.preprocessing, workdir.cache):
                evidence, random_map = find_evidence(labeller, pixels), random.random((GRID, GRID))
                orders = evidence.values, centre_first((1, GRID, GRID))[0] + random_map / 100, random_map
                rows.append([faithfulness(labeller, pixels, evidence.label, each) for each in orders])
    ours, centre, chance = np.transpose(rows)
    for name, values in {
        "evidence": ours,
        "over centre first": ours - centre,
        "over random": ours - chance,
    }.items():
        width = student(len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values))
        print(f"{name}: {values.mean():+.3f} ± {width:.3f}")


if __name__ == "__main__":
    main()

"""The time and memory of `fit` with 100,000 unlabelled images, drawn at 64 pixels, on the default backbone at 112.

python -m benchmarks.unlabelled_cost
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from cdfsl_bench import Classifier
from cdfsl_bench.encoder.extractor import Extractor
from cdfsl_bench.encoder.hardware import prepare_process

UNLABELLED, CLASSES, LABELS, MOST_GB = 100_000, 10, 5, 4


def draw(path: Path, label: int, random: np.random.Generator) -> None:
    pattern = np.random.default_rng(label).uniform(60, 200, 3) + random.normal(0, 30, (12, 12, 1))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pattern.clip(0, 255).astype(np.uint8)).resize((64, 64), Image.Resampling.BILINEAR).save(
        path
    )


def main() -> None:
    prepare_process()
    random, pooled, passes = np.random.default_rng(0), Extractor.pooled, []

    def timed(*arguments: object) -> object:
        start, found = time.perf_counter(), pooled(*arguments)
        passes.append((start, time.perf_counter()))
        return found

    Extractor.pooled = timed
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(CLASSES * LABELS):
            draw(folder / "labelled" / str(number % CLASSES) / f"{number}.jpg", number % CLASSES, random)
        for number in range(UNLABELLED):
            draw(folder / "pool" / f"{number}.jpg", number % CLASSES, random)
        start = time.perf_counter()
        options = {"use_unlabelled": True, "image_size": 112, "device": "cpu", "workdir": folder / "work"}
        classifier = Classifier.fit(folder / "labelled", unlabelled=folder / "pool", **options)
        classifier.save(folder / "classifier")
        after, size = time.perf_counter() - passes[-1][1], (folder / "classifier").stat().st_size
    features = sum(end - begin for begin, end in passes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{classifier.report.unlabelled.images:,} of {UNLABELLED:,} images were used.")
    print(f"Reading {passes[0][0] - start:.0f} s, features {features:.0f} s, all after them {after:.0f} s.")
    print(f"Peak memory {peak:.2f} GB. The file has {size / 1e6:.0f} MB.")
    sys.exit(not (peak <= MOST_GB and after < features))


if __name__ == "__main__":
    main()

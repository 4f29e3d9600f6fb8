"""Which backbone and image size serve best for their cost, and what does `multi-block` add to each?

    python -m benchmarks.backbones SAMPLES

SAMPLES is the folder of the seven sample archives. Features stay in the work folder, so a rerun takes seconds.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, load_pixels
from cdfsl_bench.data.pools import cap
from cdfsl_bench.fewshot.episodes import make_protocol
from cdfsl_bench.fewshot.evaluator import Evaluator, parts_on_the_way
from cdfsl_bench.fewshot.groups import with_groups
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Sampling
from cdfsl_bench.stats.intervals import estimate

SAMPLES = ("eurosat", "cropdiseases", "isic", "chestx", "bloodcells", "plankton", "miniimagenet")
MODELS = {"DINO": "vit_small_patch16_224.dino", "DINOv2": "facebook/dinov2-small"}
SIZES = (112, 224)
RECIPES = {"plain CLS": {}} | {
    f"`{name}`": {"features": name, "head": "lda"} for name in ("multi-block", "multi-block+mean")
}
IMAGES_PER_CLASS = 50
TIMED_IMAGES = 32


def open_sample(builder: Builder, folder: Path, name: str) -> ImageSet:
    split = {"split": "test"} if name == "miniimagenet" else {}
    images = builder.open(Data.checked({"data": str(folder.resolve() / f"{name}.zip")} | split))
    return images.subset(cap(images, IMAGES_PER_CLASS, seed=0))


def accuracy(evaluator: Evaluator, method: Method, pool: ImageSet, shots: int) -> float:
    sampling = with_groups(Sampling(shots=shots), pool, "auto")
    protocol = make_protocol(pool, sampling, method.backbone.image_size)
    result = evaluator.evaluate(method, pool, protocol, parts_on_the_way(method, len(pool)))
    return estimate(result.scores).mean


def images_a_second(evaluator: Evaluator, method: Method, pool: ImageSet) -> float:
    pixels = load_pixels(pool, method.backbone.preprocessing, evaluator.workdir.cache)[:TIMED_IMAGES]
    extractor = evaluator.extractor(method)
    extractor.features(pixels[:8], method)
    start = time.perf_counter()
    extractor.features(pixels, method)
    return len(pixels) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("cdfsl-runs"))
    arguments = parser.parse_args()
    workdir = Workdir(arguments.workdir)
    builder, evaluator = Builder(workdir, Path.cwd()), Evaluator(workdir, torch.device("cpu"))
    pools = [open_sample(builder, arguments.samples, name) for name in SAMPLES]

    print("| Backbone | Feature | Images a second |", " | ".join(SAMPLES), "| Mean |")
    print("|---|---|--:|" + "---|" * (len(SAMPLES) + 1))
    for size in SIZES:
        for name, model in MODELS.items():
            for recipe, options in RECIPES.items():
                method = builder.build({"model": model, "image_size": size} | options)
                cells = [[accuracy(evaluator, method, pool, shots) for shots in (1, 5)] for pool in pools]
                figures = [f"{one:.1f} / {five:.1f}" for one, five in [*cells, np.mean(cells, axis=0)]]
                speed = "" if options else f"{images_a_second(evaluator, method, pools[0]):.1f}"
                print(f"| {name}, {size} | {recipe} | {speed} |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    main()

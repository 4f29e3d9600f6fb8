"""The few before-and-after pictures that a sweep keeps for each target."""

import numpy as np
from PIL import Image

from cdfsl_bench.analysis.pictures import Strip, Tile, sheet
from cdfsl_bench.analysis.trace import rollout_maps
from cdfsl_bench.data import load_pixels
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Artifact
from cdfsl_bench.records.text import describe

IMAGES = 4


def sweep_overlays(
    evaluator: Evaluator, before: Method, after: Method, pool: ImageSet, dataset: str
) -> list[Artifact]:
    """Rollout under both methods, on the first image of a few classes: none is chosen for its looks."""
    firsts = np.unique(pool.labels, return_index=True)[1]
    shown = pool.subset(firsts[np.unique(np.linspace(0, len(firsts) - 1, IMAGES).astype(int))])
    maps = {}
    for name, method in {"before": before, "after": after}.items():
        pixels = load_pixels(shown, method.backbone.preprocessing, evaluator.workdir.cache)
        maps[name] = rollout_maps(evaluator.extractor(method), pixels, method.adjustment, method.readout)
    overlays = []
    for index, label in enumerate(shown.classes):
        panels = [Tile("image"), *(Tile(name, each[index]) for name, each in maps.items())]
        caption = (
            f"Attention rollout on {dataset}, class {label}. "
            f"Before: {describe(options_of(before))}. After: {describe(options_of(after))}."
        )
        picture = sheet([Strip("", Image.fromarray(pixels[index]), panels)], dpi=110)
        overlays.append(Artifact("overlay", f"{dataset}/{index}", {"caption": caption}, picture))
    return overlays

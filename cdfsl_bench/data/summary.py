"""What `data check` reports about a set."""

from collections import defaultdict
from typing import Any

import numpy as np

from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts.listing import SPLITS
from cdfsl_bench.data.opening import Survey
from cdfsl_bench.records.protocol import Sampling

_USUAL_SHOTS = (1, 5, 20, 50)


def summarise(found: Survey) -> dict[str, Any]:
    images = found.images
    return {
        "name": images.name,
        "layout": images.layout,
        "images": len(images),
        "classes": dict(zip(images.classes, images.counts.tolist(), strict=True)),
        "fingerprint": images.fingerprint,
        "splits": {split: count for split in SPLITS if (count := int(np.sum(images.splits == split)))},
        "groups": len(np.unique(images.groups)),
        "standard": images.standard,
        "bit_depth": images.bit_depth,
        "notes": list(images.notes),
        "duplicates": _duplicates(images),
        "damaged": found.damaged,
        "protocols": [_protocol(images, Sampling(shots=shots)) for shots in _USUAL_SHOTS],
    }


def _duplicates(images: ImageSet) -> list[dict[str, list[str]]]:
    """Each set of byte-identical files, with the classes that they are in."""
    by_digest = defaultdict(list)
    for index, digest in enumerate(images.digests.tolist()):
        by_digest[digest].append(index)
    return [
        {
            "files": sorted(images.paths[twins]),
            "classes": [images.classes[label] for label in np.unique(images.labels[twins])],
        }
        for twins in by_digest.values()
        if len(twins) > 1
    ]


def _protocol(images: ImageSet, sampling: Sampling) -> dict[str, Any]:
    """Whether the whole set can serve these episodes, and whether half of each class can, as in a search."""
    smallest = int(images.counts.min()) if len(images.classes) >= sampling.ways else 0
    return {
        **sampling.model_dump(include={"ways", "shots", "queries"}),
        "whole": smallest >= sampling.images_needed,
        "halved": smallest // 2 >= sampling.images_needed,
    }

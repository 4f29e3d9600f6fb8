"""What `data check` reports about a set."""

from collections import defaultdict
from typing import Any

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.groups import copies_by_content
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts.listing import SPLITS
from cdfsl_bench.data.opening import Survey
from cdfsl_bench.records.protocol import Sampling

_USUAL_SHOTS = (1, 5, 20, 50)


def summarise(found: Survey, cache: Cache) -> dict[str, Any]:
    images = found.images.as_said()
    return {
        "name": images.name,
        "layout": images.layout,
        "images": len(images),
        "classes": {
            name: count for name, count in zip(images.classes, images.counts.tolist(), strict=True) if name
        },
        "fingerprint": images.fingerprint,
        "splits": {split: count for split in SPLITS if (count := int(np.sum(images.splits == split)))},
        "groups": len(np.unique(images.groups)),
        "grouped_by": sorted({name.partition(":")[0] for name in _names_in(images)}),
        "clues": [
            {"clue": each.clue, "images": each.images, "groups": each.groups}
            | {"share": each.evidence.share, "chance": each.evidence.chance, "z": each.evidence.z}
            for each in found.clues
        ],
        "standard": images.standard,
        "bit_depth": images.bit_depth,
        "notes": list(images.notes),
        "duplicates": _duplicates(images),
        "copies": _copies(images, cache),
        "damaged": found.damaged,
        "protocols": [_protocol(images, Sampling(shots=shots)) for shots in _USUAL_SHOTS],
    }


def _names_in(images: ImageSet) -> set[str]:
    first = np.unique(images.groups, return_index=True)[1]
    return {name for names in images.group_names[first] for name in names}


def _duplicates(images: ImageSet) -> list[dict[str, list[str]]]:
    """Each set of byte-identical files, with the classes that they are in."""
    return [_described(images, twins) for twins in _sharing(images.digests)]


def _copies(images: ImageSet, cache: Cache) -> list[dict[str, list[str]]]:
    """Each set of files that show one picture in different bytes."""
    found = _sharing(copies_by_content(images.signatures, cache))
    return [_described(images, copies) for copies in found if len(set(images.digests[copies])) > 1]


def _sharing(values: np.ndarray) -> list[list[int]]:
    by_value = defaultdict(list)
    for index, value in enumerate(values.tolist()):
        by_value[value].append(index)
    return [members for members in by_value.values() if len(members) > 1]


def _described(images: ImageSet, members: list[int]) -> dict[str, list[str]]:
    return {
        "files": sorted(images.paths[members]),
        "classes": [images.classes[label] for label in np.unique(images.labels[members])],
    }


def _protocol(images: ImageSet, sampling: Sampling) -> dict[str, Any]:
    """Whether the whole set can serve these episodes, and whether half of each class can, as in a search."""
    smallest = (
        int(images.counts.min()) if len(images.classes) >= sampling.count_ways(len(images.classes)) else 0
    )
    return {
        **sampling.model_dump(include={"ways", "shots", "queries"}),
        "whole": smallest >= sampling.images_needed(len(images.classes)),
        "halved": smallest // 2 >= sampling.images_needed(len(images.classes)),
    }

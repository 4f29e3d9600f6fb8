"""Which images of a set belong together, and so must stay on one side of any split."""

import numpy as np

from cdfsl_bench.data.copies import find_copies
from cdfsl_bench.data.layouts.listing import Listed


def group_images(entries: list[Listed], digests: list[str]) -> tuple[np.ndarray, list[str]]:
    """One number for all images that equal content, a listed group or one photo links; and notes."""
    photos = find_copies(entries)
    notes = []
    if copies := [entry.path for entry, photo in zip(entries, photos, strict=True) if photo]:
        notes.append(
            f"by their names, {len(copies):,} images are versions of {len(set(photos) - {''}):,} photo(s), "
            f"such as {min(copies)}; the versions of a photo are one group"
        )
    links = [link for link in ([entry.group for entry in entries], photos) if any(link)]
    if not links:
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(digest, len(numbers)) for digest in digests], np.int64), notes
    return _connected([digests, *links]), notes


def _connected(links: list[list[str]]) -> np.ndarray:
    """Each list has a value for every image, and joins the images whose values are equal and not empty."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = len(links[0])
    ends = (np.tile(np.arange(size), len(links)), np.concatenate([_first_alike(link) for link in links]))
    graph = coo_array((np.ones(len(links) * size), ends), shape=(size, size))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _first_alike(values: list[str]) -> list[int]:
    first: dict[str, int] = {}
    return [first.setdefault(value, index) if value else index for index, value in enumerate(values)]

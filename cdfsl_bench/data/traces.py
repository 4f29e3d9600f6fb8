"""The images behind a use that was stored without a list of them. Whatever cannot be ruled out counts as seen."""

from dataclasses import replace

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.opening import open_data
from cdfsl_bench.data.pools import search_pool, split_for_search, training_pool
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import REPORT_POOLS
from cdfsl_bench.records.seen import Use


def follow_trace(use: Use, scored: ImageSet, workdir: Workdir) -> ImageSet:
    """`scored` is the set at hand, which may be the very one, moved."""
    if (part := _repeat_cut(use, scored)) is not None:
        return part
    if use.fingerprint == scored.fingerprint:
        return scored
    trace = use.trace
    try:
        stored = open_data(trace.data, workdir) if trace else None
    except InputError:
        stored = None
    if stored is None:
        return scored.subset(np.isin(np.array(scored.classes)[scored.labels], trace.classes if trace else ()))
    if (part := _repeat_cut(use, stored)) is not None:
        return part
    return training_pool(stored) if use.by == "training" else stored


def _repeat_cut(use: Use, images: ImageSet) -> ImageSet | None:
    """The part that was seen, if cutting these images again gives the stored pool."""
    trace = use.trace
    if trace is None or trace.pool is None or len(images.classes) < 2:
        return None
    # The stored cut may have known no groups but those of identical files.
    by_bytes = replace(images, groups=np.unique(images.digests, return_inverse=True)[1])
    for whole in (images, by_bytes):
        if use.by == "training":
            part = proof = training_pool(whole, trace.images_per_class)
        elif use.rule not in REPORT_POOLS:
            return None
        elif trace.images_per_class:
            part = proof = search_pool(whole, str(use.rule), trace.seed, trace.images_per_class)
        else:
            halves = split_for_search(whole, trace.seed, str(use.rule))
            part, proof = halves.search, halves.report
        if proof.key == trace.pool:
            return part
    return None

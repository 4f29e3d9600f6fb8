"""How a set's stored values become 8-bit pixels, which all of its files decide together."""

from collections import Counter
from typing import NamedTuple

from cdfsl_bench.data.decode import Examined
from cdfsl_bench.records.base import key_of


class Scaling(NamedTuple):
    bit_depth: int | None
    # Stands for the pixels in the keys of cached files and stored results; None where the bytes alone decide.
    key: str | None
    notes: list[str]


def scaling_of(files: list[Examined]) -> Scaling:
    depth = max(file.bit_depth for file in files) or None
    notes = []
    if depth:
        found = {"grey" if file.is_grey else "colour" for file in files if file.bit_depth}
        kinds = " and ".join(sorted(found, reverse=True))
        notes.append(f"16-bit {kinds} images are scaled as {depth}-bit")
    remarks = Counter(file.note for file in files if file.note)
    notes += [f"in {count:,} TIFF(s), {remark}" for remark, count in sorted(remarks.items())]
    alphas = Counter(file.alpha_note for file in files if file.alpha_note)
    notes += [f"in {count:,} image(s), {remark}" for remark, count in sorted(alphas.items())]
    return Scaling(depth, key_of(depth, sorted(remarks | alphas)) if notes else None, notes)

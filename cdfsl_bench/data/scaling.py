"""How a set's stored values become 8-bit pixels, which all of its files decide together."""

from collections import Counter
from typing import NamedTuple

from cdfsl_bench.data.decode import Examined


class Scaling(NamedTuple):
    bit_depth: int | None
    # Stands for the pixels in the keys of cached files and stored results.
    key: int | str | None
    notes: list[str]


def scaling_of(files: list[Examined]) -> Scaling:
    grey = max(file.bit_depth if file.is_grey else 0 for file in files) or None
    colour = max(0 if file.is_grey else file.bit_depth for file in files) or None
    depth = max(grey or 0, colour or 0) or None

    notes = []
    if depth:
        kinds = " and ".join(kind for kind, found in (("grey", grey), ("colour", colour)) if found)
        notes.append(f"16-bit {kinds} images are scaled as {depth}-bit")
    remarks = Counter(file.note for file in files if file.note)
    notes += [f"in {count:,} TIFF(s), {remark}" for remark, count in sorted(remarks.items())]

    # Version 0.1 keyed pixels by the depth of grey, and scaled all colour as 16-bit. A set keeps that key,
    # and so its stored results, exactly where its pixels are the same.
    same_depths = colour is None or (depth == 16 and grey in (None, 16))
    unchanged = same_depths and not any(file.revised for file in files)
    return Scaling(depth, grey if unchanged else f"revised, {depth}", notes)

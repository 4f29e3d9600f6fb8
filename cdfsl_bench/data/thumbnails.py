"""Any image that we read, as one that a browser shows."""

import io

from cdfsl_bench.data.decode import decode


def thumbnail(content: bytes, bit_depth: int | None, side: int) -> bytes:
    """A JPEG that fits a square of this side."""
    picture, out = decode(content, bit_depth, least_side=side), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(out, "JPEG", quality=90)
    return out.getvalue()

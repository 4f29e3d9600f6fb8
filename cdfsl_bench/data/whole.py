"""Whether a file holds its whole picture. Pillow fills in one that ends early, and refuses one with no end marker."""

import re

import numpy as np
from PIL import Image

from cdfsl_bench.data import png

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Tables, a restart interval, and the start of a scan: all that may follow a JPEG's scan, but for its end.
_BETWEEN_SCANS, _SCAN = b"\xc4\xdb\xdd\xda", 0xDA


def check_whole(image: Image.Image, content: bytes) -> None:
    """Only a picture that may hold its decoder's filling is decoded again, by a strict one, which raises."""
    last_row = np.asarray(image.crop((0, image.height - 1, image.width, image.height)))
    shows_no_filling = image.mode == "CMYK" or "progressive" in image.info
    if image.format == "JPEG" and (shows_no_filling or (last_row[0, -1] == 128).all()):
        from simplejpeg import decode_jpeg

        try:
            decode_jpeg(content, "CMYK" if image.mode == "CMYK" else "GRAY", min_factor=8, strict=True)
        except ValueError as error:
            # It also stops at harmless faults, such as spare bytes between two parts.
            if "premature end" in str(error).lower():
                raise
    elif image.format == "PNG" and not last_row.any():
        from imagecodecs import PngError, png_decode

        try:
            png_decode(png.without_metadata(content))
        except PngError as error:
            if "Not enough" in str(error):
                raise


def without_trailer(jpeg: bytes) -> bytes | None:
    """Some phones put a video after the last scan, in place of the end marker. None if nothing follows that scan."""
    at, has_scan = 2, False
    while marker := _MARKER.search(jpeg, at):
        kind = marker[0][1]
        if has_scan and kind not in _BETWEEN_SCANS:
            return jpeg[: marker.start()] + b"\xff\xd9"
        at, has_scan = (
            marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2]),
            has_scan or kind == _SCAN,
        )
    return None

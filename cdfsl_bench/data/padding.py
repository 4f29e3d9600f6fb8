"""Files whose picture ends early behind a sound header and ending. Pillow fills the rest in without a word."""

import numpy as np
from PIL import Image

from cdfsl_bench.data import png


def check_whole(image: Image.Image, content: bytes) -> None:
    """Only a picture that ends in its decoder's filling is decoded again, by a strict one, which raises."""
    last_row = np.asarray(image.crop((0, image.height - 1, image.width, image.height)))
    if image.format in ("JPEG", "MPO") and (last_row[0, -1] == 128).all():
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

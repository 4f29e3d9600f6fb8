"""What Pillow cannot do with a PNG: keep 16 bits of colour, and pass over broken metadata."""

import io
import logging
import struct
import zlib

import numpy as np

from cdfsl_bench.data.raster import Raster

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")

# libpng's remarks on colour profiles and interlacing concern sound images.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def has_deep_colour(content: bytes) -> bool:
    bits, colour_type = content[24:26]
    return bits == 16 and colour_type != 0


def deep_png(content: bytes, orientation: object) -> Raster:
    from imagecodecs import png_decode

    bands = np.atleast_3d(png_decode(without_metadata(content)))
    if bands.shape[2] in (2, 4):
        return Raster(bands[..., :-1], alpha=bands[..., -1], orientation=orientation)
    return Raster(bands, orientation=orientation)


def without_metadata(content: bytes) -> bytes:
    """Only the chunks that make the picture, and EXIF if it is intact, since it may turn the picture."""
    file = io.BytesIO(content)
    kept = [file.read(len(SIGNATURE))]
    while len(head := file.read(8)) == 8:
        size, kind = struct.unpack(">I4s", head)
        body, checksum = file.read(size), file.read(4)
        if kind in _PICTURE_CHUNKS or (kind == b"eXIf" and checksum == zlib.crc32(kind + body).to_bytes(4)):
            kept += [head, body, checksum]
    return b"".join(kept)

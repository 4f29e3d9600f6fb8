"""A few bytes that stay much the same when a picture is resized, brightened or saved again.

The picture is reduced to 32 x 32 greys, and its fine detail is given the same contrast everywhere, so that a
frame or a black surround counts no more than what it holds. Of that detail's 16 x 16 lowest cosine
frequencies, a signature keeps two planes of bits, row by row: which are positive, and which are strong.

Signatures are stored as the record of what a method saw, so any change here is a change of format.
"""

import numpy as np
from PIL import Image

FREQUENCIES = 16
SIGNATURE_BYTES = 2 * FREQUENCIES**2 // 8
# For a picture that is too small or too plain to be told from others.
UNKNOWN = bytes(SIGNATURE_BYTES)
# A JPEG may be decoded at a fraction of its size, down to this side.
DECODED_SIDE = 64

_SIDE = 32
_LEAST_SIDE = 20
# Detail of less than about one grey level is noise, and is not raised.
_NOISE = 1.0
_STRONG = 0.8
# Blank pictures, gradients and stripes have next to nothing at most frequencies.
_FAINT = 0.02
_LEAST_PRESENT = 48

_PLACES = np.arange(_SIDE)
_BLUR = np.exp(-0.5 * (_PLACES[:, None] - _PLACES) ** 2)
_BLUR /= _BLUR.sum(axis=1, keepdims=True)
_COSINES = np.cos(np.pi * np.arange(FREQUENCIES)[:, None] * (_PLACES + 0.5) / _SIDE) / np.sqrt(_SIDE / 2)
_COSINES[0] /= np.sqrt(2)
# Different pictures of one kind of thing agree most in their lowest frequencies.
_WEIGHTS = np.sqrt(np.hypot(*np.indices((FREQUENCIES, FREQUENCIES))))


def signature_of(picture: Image.Image) -> bytes:
    if max(picture.size) < _LEAST_SIDE:
        return UNKNOWN
    thumbnail = picture.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    greys = np.asarray(thumbnail, dtype=np.float64)
    detail = greys - _BLUR @ greys @ _BLUR.T
    detail /= np.sqrt(_BLUR @ detail**2 @ _BLUR.T) + _NOISE
    # Rounding gives one sign to the frequencies that a symmetric picture lacks.
    spectrum = (_COSINES @ detail @ _COSINES.T * _WEIGHTS).round(6)
    sizes = np.abs(spectrum)
    if np.count_nonzero(sizes > _FAINT) < _LEAST_PRESENT:
        return UNKNOWN
    typical = np.linalg.norm(spectrum) / FREQUENCIES
    return np.packbits([spectrum > 0, sizes > _STRONG * typical]).tobytes()

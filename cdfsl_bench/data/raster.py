"""Pixels as a file stores them, and their way to the 8-bit picture that a person sees."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from cdfsl_bench.data.files import UnreadableError

MAX_PIXELS = 80_000_000
# A JPEG between the two is decoded at an eighth of its size.
MAX_JPEG_PIXELS = 250_000_000
TOO_LARGE = (
    f"past the limit of {MAX_PIXELS:,} pixels ({MAX_JPEG_PIXELS:,} in a JPEG); reduce it or cut it into tiles"
)
STACK = "an image stack; save each frame as a file of its own"
FLOATING = "floating-point pixels; save it with 8 or 16 bits"
BIT_DEPTHS = (8, 10, 12, 14, 16)

# What sets a picture upright, for each value of EXIF's and TIFF's orientation tag.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnsupportedError(UnreadableError):
    """The file may be whole, but it is not one grey or colour picture."""


@dataclass(frozen=True, eq=False)
class Raster:
    """A picture that Pillow alone would not show properly."""

    values: np.ndarray  # (height, width, 1 or 3), uint8 or uint16
    alpha: np.ndarray | None = None  # (height, width), opaque at its type's largest value
    premultiplied: bool = False
    white_is_zero: bool = False
    orientation: object = 1
    # What a reader of any result should know about this file's bands.
    note: str = ""

    @property
    def bit_depth(self) -> int:
        """The bits that 16-bit values really use, or 0 for 8-bit ones."""
        if self.values.dtype == np.uint8:
            return 0
        peak = int(self.values.max())
        return next(depth for depth in BIT_DEPTHS if peak < 2**depth)

    @property
    def is_grey(self) -> bool:
        return self.values.shape[2] == 1 and self.alpha is None

    def picture(self, bit_depth: int | None) -> Image.Image:
        """Upright and in 8 bits. `bit_depth` is that of the set, if it has 16-bit images."""
        values = self.values
        if values.dtype != np.uint8:
            values = _shades(self._depth_within(bit_depth))[values]
        if self.white_is_zero:
            values = 255 - values
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if self.alpha is not None:
            alpha = self.alpha if self.alpha.dtype == np.uint8 else (self.alpha >> 8).astype(np.uint8)
            bands = [*image.convert("RGB").split(), Image.fromarray(alpha)]
            image = Image.merge("RGBa" if self.premultiplied else "RGBA", bands).convert("RGBA")
        return upright(image, self.orientation)

    def _depth_within(self, set_depth: int | None) -> int:
        """A new colour image may come from elsewhere than the set, and most such files use all 16 bits."""
        if self.is_grey:
            return set_depth or self.bit_depth
        if set_depth is None:
            return self.bit_depth if self.bit_depth <= 12 else 16  # As 16-bit, these would be nearly black.
        washed_out = set_depth < self.bit_depth == 16 and np.median(self.values) >= 2**set_depth
        return 16 if washed_out else set_depth


@cache
def _shades(depth: int) -> np.ndarray:
    """The 8-bit shade of every 16-bit value."""
    white = 2**depth - 1
    return np.rint(np.minimum(np.arange(2**16, dtype=np.float32), white) * (255 / white)).astype(np.uint8)


def upright(image: Image.Image, orientation: object) -> Image.Image:
    turn = _TURNS.get(orientation) if isinstance(orientation, int) else None
    return image if turn is None else image.transpose(turn)


def unsigned(values: np.ndarray) -> np.ndarray:
    """Whole numbers of any type as uint8 if they were stored in one byte, and otherwise as uint16."""
    if values.min() < 0 or values.max() >= 2**16:
        raise UnsupportedError("negative or 32-bit pixels; save it with 8 or 16 bits, unsigned")
    return values.astype(np.uint8 if values.itemsize == 1 else np.uint16, copy=False)


def check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    if width * height > most:
        raise UnsupportedError(TOO_LARGE)

"""A file's bytes to the picture that a person sees, and that picture to a network's input."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PpmImagePlugin, UnidentifiedImageError

from cdfsl_bench.data import png
from cdfsl_bench.data.files import Folder, UnreadableError
from cdfsl_bench.data.raster import (
    FLOATING,
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    STACK,
    TOO_LARGE,
    Raster,
    UnsupportedError,
    check_size,
    unsigned,
    upright,
)
from cdfsl_bench.data.signature import DECODED_SIDE, UNKNOWN, signature_of
from cdfsl_bench.data.whole import check_whole, without_trailer
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError

_JPEG_START = b"\xff\xd8\xff"
_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "PPM")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A reduced JPEG keeps this many times the network's size, so that the resize still does the smoothing.
_REDUCED_MARGIN = 2
# Of 255. No part of a picture this faint can be seen.
_FAINT_ALPHA = 8

# Pillow warns of a little more than MAX_PIXELS, which is refused here anyway, and of odd EXIF tags.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class Examined(NamedTuple):
    """What a whole set needs to know of one file: its signature as hex text, and some fields of its `Raster`."""

    signature: str = UNKNOWN.hex()
    bit_depth: int = 0
    is_grey: bool = False
    note: str = ""
    alpha_note: str = ""


class Reducing(Preprocessing):
    """With `reduce`, a large JPEG is decoded at 1/2, 1/4 or 1/8 of its size, which moves its pixels a little.

    It is no field of `Preprocessing`, so no protocol can have it.
    """

    reduce: bool = False

    @property
    def least_side(self) -> int | None:
        return _REDUCED_MARGIN * self.size if self.reduce else None


def read_image(path: Path, bit_depth: int | None = None) -> Image.Image:
    """The picture in RGB. Without `bit_depth`, this image alone decides how 16-bit values are scaled."""
    try:
        return decode(Folder(path.parent).read(path.name), bit_depth)
    except UnreadableError as error:
        raise InputError(f"cannot read {path}: {error}.") from None


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """An RGB image to (size, size, 3) uint8."""
    size, side = preprocessing.size, preprocessing.side
    start = round((side - size) / 2)
    resized = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.array(resized.crop((start, start, start + size, start + size)))


def to_pixels(
    image: bytes | Image.Image | np.ndarray, bit_depth: int | None, preprocessing: Preprocessing
) -> np.ndarray:
    """A file's bytes, or the same picture in memory, to (size, size, 3) uint8."""
    if isinstance(image, bytes):
        loaded = _load(image, preprocessing.least_side if isinstance(preprocessing, Reducing) else None)
    else:
        loaded = _from_array(image) if isinstance(image, np.ndarray) else _from_pillow(image)
    return preprocess(_picture(loaded, bit_depth), preprocessing)


def decode(content: bytes, bit_depth: int | None, least_side: int | None = None) -> Image.Image:
    return _picture(_load(content, least_side), bit_depth)


def _picture(loaded: Raster | Image.Image, bit_depth: int | None) -> Image.Image:
    return _opaque(loaded, bit_depth)[0]


def _opaque(loaded: Raster | Image.Image, bit_depth: int | None) -> tuple[Image.Image, str]:
    """In RGB and on white, unless that would leave nothing to see; then with a note."""
    image = loaded.picture(bit_depth) if isinstance(loaded, Raster) else loaded
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB"), ""
    has_band, image = "A" in image.getbands(), image.convert("RGBA")
    least, most = np.asarray(image.getchannel("A").getextrema()).tolist()
    if has_band and most < _FAINT_ALPHA:
        return image.convert("RGB"), "the alpha channel holds nothing, and is left out"
    on_white = _laid_on(image, "white")
    if least < most and np.min(on_white.getextrema()) == 255:
        return _laid_on(
            image, "black"
        ), "a white shape is all that is not transparent, so it is laid on black"
    return on_white, ""


def _laid_on(image: Image.Image, colour: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def examine(content: bytes) -> Examined:
    """Decode the whole file, as cheaply as its format allows."""
    loaded = _load(content, least_side=DECODED_SIDE)
    picture, note = _opaque(loaded, bit_depth=None)
    signature = signature_of(picture).hex()
    if isinstance(loaded, Raster):
        return Examined(signature, loaded.bit_depth, loaded.is_grey, loaded.note, note)
    return Examined(signature, alpha_note=note)


def _load(content: bytes, least_side: int | None = None) -> Raster | Image.Image:
    if not content:
        raise UnreadableError("the file is empty")
    with _decoding():
        if content.startswith(_TIFF_STARTS):
            from cdfsl_bench.data.tiff import load_tiff

            return load_tiff(content)
        if content.startswith(png.SIGNATURE):
            return _load_png(content)
        return _load_jpeg(content, least_side) if content.startswith(_JPEG_START) else _load_plain(content)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnsupportedError(TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableError("not a JPEG, PNG, TIFF, WebP, BMP, GIF or PNM image") from None
    except (UnreadableError, MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders answer bad bytes with a dozen kinds of exception.
        raise UnreadableError(f"cut short or corrupt ({error})") from None


def _load_png(content: bytes) -> Raster | Image.Image:
    try:
        return _load_plain(content)
    except (OSError, SyntaxError, ValueError):
        # Pillow gives up at a text or profile that is broken or large, where viewers go on.
        return _load_plain(png.without_metadata(content))


def _load_jpeg(content: bytes, least_side: int | None) -> Raster | Image.Image:
    """Any second frame is a camera's preview. At a fraction of its size, a JPEG is still read to its end."""
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
    check_size(*image.size, MAX_JPEG_PIXELS)
    if least_side or image.width * image.height > MAX_PIXELS:
        image.draft(None, (least_side or 1,) * 2)
    try:
        image.load()
    except OSError:
        closed = without_trailer(content)
        if closed is None or closed == content:
            raise
        return _load_jpeg(closed, least_side)
    check_whole(image, content)
    return _from_pillow(image)


def _load_plain(content: bytes) -> Raster | Image.Image:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    check_size(*image.size)
    if getattr(image, "is_animated", False):
        raise UnsupportedError(STACK)
    # Any other largest value in a PPM's header is the white that the file really uses.
    if image.format == "PPM" and image.tile[0][3] == ("RGB", 2**16 - 1):
        return _deep_ppm(content, image)
    image.load()
    check_whole(image, content)
    if image.format == "PNG" and png.has_deep_colour(content):
        return png.deep_png(content, _orientation(image))
    return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Raster | Image.Image:
    if image.mode == "F":
        raise UnsupportedError(FLOATING)
    if not image.width * image.height:
        raise UnsupportedError("it has no pixels")
    with _decoding():
        image.load()
    if image.mode.startswith("I"):
        return Raster(unsigned(np.atleast_3d(np.asarray(image))), orientation=_orientation(image))
    return upright(image, _orientation(image))


def _from_array(array: np.ndarray) -> Raster:
    values = np.atleast_3d(array)
    if array.ndim not in (2, 3) or values.shape[2] not in (1, 3, 4) or not array.size:
        raise UnsupportedError(
            f"an array of shape {array.shape}; give (height, width), or (height, width, 3 or 4) for RGB or RGBA"
        )
    if array.dtype not in (np.uint8, np.uint16):
        raise UnsupportedError(f"an array of {array.dtype}; give uint8 from 0 to 255, or uint16")
    return Raster(values[..., :3], values[..., 3] if values.shape[2] == 4 else None)


def _deep_ppm(content: bytes, image: ImageFile.ImageFile) -> Raster:
    """Pillow keeps 16 bits only of grey, so the values are read as a grey image three times as wide."""
    kind = "P2" if content.startswith(b"P3") else "P5"
    header = f"{kind} {3 * image.width} {image.height} 65535\n".encode()
    grey = PpmImagePlugin.PpmImageFile(io.BytesIO(header + content[image.tile[0][2] :]))
    grey.load()
    return Raster(unsigned(np.asarray(grey)).reshape(image.height, image.width, 3))


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # EXIF that cannot be parsed, in whichever way, leaves the picture as it is stored.
        return None

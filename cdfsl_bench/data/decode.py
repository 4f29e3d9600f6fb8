"""A file's bytes to the picture that a person sees, and that picture to a network's input."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from cdfsl_bench.data.files import Folder, UnreadableError
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError

MAX_PIXELS = 80_000_000
BIT_DEPTHS = (8, 10, 12, 14, 16)
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels; reduce it or cut it into tiles"

# Pillow warns of a little more than MAX_PIXELS, which is refused here anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnsupportedError(UnreadableError):
    """The file may be whole, but it is not one grey or colour picture."""


def read_image(path: Path, bit_depth: int | None = None) -> Image.Image:
    """The picture in RGB. Without `bit_depth`, 16-bit grey is scaled by the depth that this image uses."""
    try:
        return decode(Folder(path.parent).read(path.name), bit_depth)
    except UnreadableError as error:
        raise InputError(f"cannot read {path}: {error}.") from None


def preprocess(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """An RGB image to (size, size, 3) uint8."""
    size = preprocessing.size
    side = int(1.15 * size) if preprocessing.crop else size
    start = round((side - size) / 2)
    resized = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.array(resized.crop((start, start, start + size, start + size)))


def decode(content: bytes, bit_depth: int | None) -> Image.Image:
    image = _load(content)
    if image.mode.startswith("I"):
        values = _deep_values(image)
        white = 2 ** (bit_depth or _depth_of(values)) - 1
        image = Image.fromarray(np.rint(np.minimum(values, white) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def examine(content: bytes) -> int:
    """Decode the whole file. Returns the bit depth that a 16-bit grey image uses, and 0 for any other."""
    image = _load(content, small=True)
    return _depth_of(_deep_values(image)) if image.mode.startswith("I") else 0


def _load(content: bytes, small: bool = False) -> Image.Image:
    if not content:
        raise UnreadableError("the file is empty")
    try:
        _refuse_bands(content)
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnsupportedError(_TOO_LARGE)
        # A camera's JPEG often carries a preview as a second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise UnsupportedError("an image stack; save each frame as a file of its own")
        if image.mode == "F":
            raise UnsupportedError("floating-point pixels; save it with 8 or 16 bits")
        if small:
            image.draft(None, (1, 1))  # A JPEG is still read to its end, at a fraction of the cost.
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise UnsupportedError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableError("not a JPEG, PNG, TIFF, WebP, BMP, GIF or PNM image") from None
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders answer bad bytes with a dozen kinds of exception.
        raise UnreadableError(f"cut short or corrupt ({error})") from None
    return image


def _refuse_bands(content: bytes) -> None:
    """Pillow takes a multispectral TIFF for no image at all, or for its first bands."""
    if content[:4] not in (b"II*\0", b"MM\0*"):
        return
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[:8])
    file = io.BytesIO(content)
    file.seek(tags.next)
    tags.load(file)
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    is_cmyk = tags.get(ExifTags.Base.PhotometricInterpretation) == 5
    if bands == 13:
        raise UnsupportedError(
            "a 13-band TIFF; for EuroSAT, use the RGB version (cdfsl-bench data get eurosat)"
        )
    if bands > 4 + is_cmyk:
        raise UnsupportedError(f"a {bands}-band TIFF; save three of its bands as RGB")


def _deep_values(image: Image.Image) -> np.ndarray:
    values = np.asarray(image)
    if values.min() < 0 or values.max() >= 2**16:
        raise UnsupportedError("negative or 32-bit pixels; save it with 8 or 16 bits, unsigned")
    return values.astype(np.float32)


def _depth_of(values: np.ndarray) -> int:
    peak = values.max()
    return next(depth for depth in BIT_DEPTHS if peak < 2**depth)

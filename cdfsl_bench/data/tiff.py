"""The one picture in a TIFF: which page it is, and which of its bands are colour or transparency."""

import io
import logging
import math
import re

import numpy as np
from PIL import Image, UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, SAMPLEFORMAT, TiffFile, TiffPage

from cdfsl_bench.data.raster import FLOATING, STACK, Raster, UnsupportedError, check_size, unsigned

_GREY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_GDAL_COLOUR = re.compile(r'sample="(\d)" role="colorinterp">(Red|Green|Blue)<')

# tifffile logs every odd tag of a sound image, and raises for what matters.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def load_tiff(content: bytes) -> Raster | Image.Image:
    with TiffFile(io.BytesIO(content)) as file:
        if (
            (file.is_imagej or file.is_ome)
            and len(file.pages) > 1
            and [each.axes for each in file.series] == ["CYX"]
        ):
            return _composite([page.aspage() for page in file.pages], len(content))
        number, page = _main_page(file)
        _check(page)
        _check_whole(page, len(content))
        is_plain_jpeg = page.compression in _JPEG and page.bitspersample == 8 and not page.extrasamples
        if page.photometric in _GREY_OR_RGB and page.bitspersample >= 8 and not is_plain_jpeg:
            return _raster(page)
        return _converted(content, number, page)


def _composite(pages: list[TiffPage], size: int) -> Raster:
    """Fiji and microscopes give each channel a page."""
    if not 1 < len(pages) <= 4:
        raise UnsupportedError(f"a {len(pages)}-channel TIFF; save three of its channels as RGB")
    for page in pages:
        _check(page)
        _check_whole(page, size)
    channels = [page.asarray(maxworkers=1) for page in pages[:3]]
    values = unsigned(np.dstack([*channels, np.zeros_like(channels[0])])[..., :3])
    colours = ", ".join(("red", "green", "blue")[: len(channels)])
    return Raster(values, note=f"the first {len(channels)} of {len(pages)} channels are read as {colours}")


def _main_page(file: TiffFile) -> tuple[int, TiffPage]:
    """The one page that is not an overview, a thumbnail or a mask."""
    main = None
    for number, frame in enumerate(file.pages):
        page = frame.aspage()
        if page.is_reduced or page.is_mask or (main and _is_overview(page, main[1])):
            continue
        if main:
            raise UnsupportedError(STACK)
        main = number, page
    if not file.pages:
        raise ValueError("it has no page")
    return main or (0, file.pages.first)


def _is_overview(page: TiffPage, main: TiffPage) -> bool:
    """Not every writer marks its overviews, but each is the picture at about half its size or less."""
    scale = page.imagewidth / main.imagewidth
    return scale < 0.6 and abs(page.imagelength - scale * main.imagelength) <= 2


def _check(page: TiffPage) -> None:
    check_size(page.imagewidth, page.imagelength)
    bands = page.samplesperpixel
    if bands == 13:
        raise UnsupportedError(
            "a 13-band TIFF; for EuroSAT, use the RGB version (cdfsl-bench data get eurosat)"
        )
    if bands > (5 if page.photometric == PHOTOMETRIC.SEPARATED else 4):
        raise UnsupportedError(f"a {bands}-band TIFF; save three of its bands as RGB")
    if page.imagedepth > 1:
        raise UnsupportedError(STACK)
    if page.sampleformat not in (SAMPLEFORMAT.UINT, SAMPLEFORMAT.INT):
        raise UnsupportedError(FLOATING)


def _check_whole(page: TiffPage, size: int) -> None:
    """tifffile fills a strip or tile that is missing or short with zeros."""
    parts = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    needed = page.imagewidth * page.imagelength * page.samplesperpixel * page.bitspersample // 8
    is_raw = page.compression == COMPRESSION.NONE and page.photometric != PHOTOMETRIC.YCBCR
    if len(parts) < math.prod(page.chunked) or any(
        not 0 < start < start + count <= size for start, count in parts
    ):
        raise ValueError("a part of its picture is missing")
    if is_raw and sum(page.databytecounts) < needed:
        raise ValueError("it has fewer bytes than pixels")


def _converted(content: bytes, number: int, page: TiffPage) -> Image.Image:
    """Pillow knows palettes, inks and other colour spaces, and sets a TIFF upright as it loads it."""
    kind = getattr(page.photometric, "name", "unknown")
    refusal = UnsupportedError(f"a {page.bitspersample}-bit TIFF in {kind} colour; save it as RGB or grey")
    if page.bitspersample > 8 and page.planarconfig == PLANARCONFIG.SEPARATE:
        raise refusal
    try:
        image = Image.open(io.BytesIO(content), formats=["TIFF"])
    except UnidentifiedImageError:
        raise refusal from None
    image.seek(number)
    image.load()
    return image


def _raster(page: TiffPage) -> Raster:
    stored = page.asarray(squeeze=False, maxworkers=1)  # (planes, 1, height, width, bands in a plane)
    bands = unsigned(np.concatenate(stored[:, 0], axis=-1))
    count, deep = page.samplesperpixel, bands.dtype != np.uint8
    shown = _shown_bands(page)
    spare = bands[..., -1] if count > len(shown) else None
    # A spare band without a tag is most often transparency.
    role = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    marked_alpha = spare is not None and role != EXTRASAMPLE.UNSPECIFIED
    is_alpha = marked_alpha and (role == EXTRASAMPLE.ASSOCALPHA or _is_transparency(bands[..., -1]))
    # A missing photometric tag reads as 0 too, which viewers believe only of 8 bits.
    white_is_zero = (
        len(shown) == 1
        and page.photometric == PHOTOMETRIC.MINISWHITE
        and ("PhotometricInterpretation" in page.tags or not deep)
    )
    unnamed_colours = len(shown) == 3 and page.photometric != PHOTOMETRIC.RGB

    note = ""
    if unnamed_colours:
        note = f"bands {', '.join(str(band + 1) for band in shown)} of {count} are read as red, green, blue"
    elif marked_alpha and not is_alpha:
        note = f"band {count} is marked as transparency but varies like a measurement, and is left out"
    elif spare is not None and not is_alpha:
        note = f"band {count} is not a colour, and is left out"
    return Raster(
        bands[..., shown],
        alpha=spare if is_alpha else None,
        premultiplied=role == EXTRASAMPLE.ASSOCALPHA,
        white_is_zero=white_is_zero,
        orientation=page.tags.valueof("Orientation"),
        note=note,
    )


def _shown_bands(page: TiffPage) -> list[int]:
    """The grey band, or the red, green and blue ones. GDAL calls 16-bit colour "grey with extra bands"."""
    if page.samplesperpixel < 3:
        return [0]
    named = {colour: int(band) for band, colour in _GDAL_COLOUR.findall(page.tags.valueof(42112, ""))}
    if len(named) == 3 and page.photometric != PHOTOMETRIC.RGB:
        return [named["Red"], named["Green"], named["Blue"]]
    return [0, 1, 2]


def _is_transparency(band: np.ndarray) -> bool:
    """GDAL marks any fourth band as alpha, infrared too. True alpha is even, or opaque inside its outline."""
    if band.dtype == np.uint8 and band.min() == band.max():
        return True
    opaque = np.count_nonzero(band == np.iinfo(band.dtype).max)
    return bool(opaque >= np.count_nonzero(band) / 2)

"""Colour deeper than 8 bits, and the bands, pages and tags of TIFFs."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from cdfsl_bench.data import load_pixels, read_image
from cdfsl_bench.records.data import Preprocessing
from tests.data.samples import encoded, noise, tiff, write

PHOTO = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
INFRARED = np.random.default_rng(1).integers(40, 256, (8, 8), dtype=np.uint8)
WITH_INFRARED = np.dstack([PHOTO, INFRARED])
GREY = PHOTO[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)
AS_BANDS = {"photometric": "minisblack", "planarconfig": "contig"}


def deep(values, depth=12):
    return np.rint(values / 255 * (2**depth - 1)).astype(np.uint16)


def opaque(values):
    return np.dstack([values, np.full((8, 8), 65535, np.uint16)])


def planar(values, **options):
    return tiff(np.moveaxis(values, -1, 0), planarconfig="separate", **options)


DEEP_FORMS = {
    "png": imagecodecs.png_encode,
    "alpha.png": lambda values: imagecodecs.png_encode(opaque(values)),
    "ppm": lambda values: b"P6\n# a comment\n8 8\n65535\n" + values.astype(">u2").tobytes(),
    "text.pnm": lambda values: f"P3 8 8 65535\n{' '.join(map(str, values.ravel()))}\n".encode(),
    "tif": lambda values: tiff(values, photometric="rgb"),
    "big-endian.tif": lambda values: tiff(values, photometric="rgb", byteorder=">", bigtiff=True),
    "lzw.tif": lambda values: tiff(values, photometric="rgb", compression="lzw", predictor=True),
    "tiled.tif": lambda values: tiff(values, photometric="rgb", compression="zstd", tile=(16, 16)),
    "planar.tif": lambda values: planar(values, photometric="rgb"),
    "bands.tif": lambda values: tiff(values, **AS_BANDS),
    "signed.tif": lambda values: tiff(values.astype(np.int16), **AS_BANDS),
    "alpha.tif": lambda values: tiff(opaque(values), photometric="rgb"),
}


@pytest.fixture
def seen(tmp_path):
    return lambda content: np.asarray(read_image(write(tmp_path, {"image": content}) / "image"))


@pytest.mark.parametrize("form", DEEP_FORMS)
def test_16_bit_colour_is_scaled_by_the_depth_of_the_whole_set(open_files, workdir, form):
    encode = DEEP_FORMS[form]
    images = open_files({f"a/bright.{form}": encode(deep(PHOTO)), f"b/dim.{form}": encode(deep(PHOTO // 8))})
    assert (images.bit_depth, images.notes[0]) == (12, "16-bit colour images are scaled as 12-bit")
    pixels = load_pixels(images, Preprocessing(size=8, crop=False), workdir.cache)
    np.testing.assert_array_equal(pixels, [PHOTO, PHOTO // 8])


@pytest.mark.parametrize("form", ["png", "tif"])
def test_colour_that_fills_16_bits_is_rounded_to_8(seen, form):
    values = np.random.default_rng(0).integers(0, 2**16, (8, 8, 3), dtype=np.uint16)
    np.testing.assert_array_equal(seen(DEEP_FORMS[form](values)), np.rint(values / 257))


@pytest.mark.parametrize(
    ("shown", "stored_as", "recorded"),
    [(PHOTO, 12, None), (PHOTO // 8, 16, None), (PHOTO // 8, 12, 12), (PHOTO, 16, 12)],
)
def test_a_new_colour_image_is_neither_blackened_nor_washed_out(tmp_path, shown, stored_as, recorded):
    write(tmp_path, {"a.png": imagecodecs.png_encode(deep(shown, stored_as))})
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", recorded), shown)


def test_a_ppm_that_states_its_white_is_believed(seen):
    content = b"P6 8 8 4095\n" + deep(PHOTO // 8).astype(">u2").tobytes()
    np.testing.assert_array_equal(seen(content), PHOTO // 8)


def test_16_bit_grey_with_alpha_is_scaled(seen):
    np.testing.assert_array_equal(seen(imagecodecs.png_encode(opaque(deep(GREY)))), GREY_AS_RGB)


GDAL_BGR = "".join(
    f'<Item name="COLORINTERP" sample="{band}" role="colorinterp">{colour}</Item>'
    for band, colour in enumerate(["Blue", "Green", "Red"])
)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (tiff(WITH_INFRARED, photometric="rgb", extrasamples=[2]), "band 4 is marked as transparency"),
        (tiff(deep(WITH_INFRARED), photometric="rgb", extrasamples=[2]), "band 4 is marked as transparency"),
        (planar(WITH_INFRARED, photometric="rgb", extrasamples=[2]), "band 4 is marked as transparency"),
        (tiff(WITH_INFRARED, photometric="rgb", extrasamples=[0]), "band 4 is not a colour"),
        (tiff(WITH_INFRARED, **AS_BANDS), "bands 1, 2, 3 of 4 are read as red, green, blue"),
        (planar(PHOTO, photometric="minisblack"), "bands 1, 2, 3 of 3 are read"),
        (tiff(PHOTO[..., ::-1], extratags=[(42112, "s", 0, GDAL_BGR)], **AS_BANDS), "bands 3, 2, 1 of 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tiff_shows_its_colour_bands_and_says_which(open_files, seen, content, note):
    np.testing.assert_array_equal(seen(content), PHOTO)
    assert f"in 1 TIFF(s), {note}" in open_files({"a/a.tif": content, "b/b.png": noise(0)}).notes[-1]


@pytest.mark.parametrize("alpha", [np.full((8, 8), 128), np.tile([0, 0, 90, 255, 255, 255, 255, 0], (8, 1))])
def test_true_transparency_in_a_tiff_is_laid_over_white(seen, alpha):
    content = tiff(np.dstack([PHOTO, alpha]).astype(np.uint8), photometric="rgb", extrasamples=[2])
    share = alpha[..., None] / 255
    np.testing.assert_allclose(seen(content), PHOTO * share + 255 * (1 - share), atol=1)


@pytest.mark.parametrize("values", [GREY, deep(GREY), deep(GREY, 16)], ids=["8", "12", "16"])
def test_white_is_zero_is_inverted(seen, values):
    np.testing.assert_array_equal(seen(tiff(values, photometric="miniswhite")), 255 - GREY_AS_RGB)


@pytest.mark.parametrize(
    "pages",
    [
        [PHOTO, (PHOTO[::2, ::2], {"subfiletype": 1}), (PHOTO[::4, ::4], {"subfiletype": 1})],
        [PHOTO, PHOTO[::2, ::2]],
        [(PHOTO[::2, ::4], {"subfiletype": 1}), PHOTO],
        [PHOTO, (GREY > 9, {"subfiletype": 4, "photometric": "mask"})],
    ],
    ids=["overviews", "unmarked overview", "thumbnail first", "mask"],
)
def test_a_tiffs_overviews_are_not_a_stack(seen, pages):
    np.testing.assert_array_equal(seen(tiff(*pages, photometric="rgb")), PHOTO)


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK"])
def test_a_tiff_is_turned_once_whichever_library_reads_it(seen, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    content = encoded(image, "TIFF", tiffinfo={274: 6})
    np.testing.assert_array_equal(seen(content), np.rot90(image.convert("RGB"), -1))


@pytest.mark.parametrize(
    ("content", "bytes_decide"),
    [
        (tiff(PHOTO, photometric="rgb"), True),
        (tiff(deep(GREY)), False),
        (tiff(deep(PHOTO, 16), photometric="rgb"), False),
        (tiff(WITH_INFRARED, photometric="rgb", extrasamples=[2]), False),
    ],
    ids=["8 bits", "12 bits", "16 bits", "a band left out"],
)
def test_a_choice_of_depth_or_bands_is_part_of_the_key(open_files, content, bytes_decide):
    images = open_files({"a/a.tif": content, "b/b.png": noise(0)})
    assert images.decoding == open_files({}).decoding
    assert (images.decoding is None) == bytes_decide


def test_results_and_pixels_of_another_decoding_are_not_served(pets, workdir):
    other = replace(pets, decoding="other")
    files = [load_pixels(each, Preprocessing(size=8), workdir.cache).filename for each in (pets, other)]
    assert pets.key != other.key
    assert files[0] != files[1]

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from cdfsl_bench.data import find_images, load_pixels, preprocess, read_image
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError
from tests.data.samples import PETS, by_file, encoded, noise, opened, tiff, write

ORANGE = (200, 100, 50)
SWATCH = Image.new("RGB", (8, 8), ORANGE)
AS_IT_IS = Preprocessing(size=8, crop=False)


def grey16(value, kind="PNG", order="<"):
    return encoded(Image.fromarray(np.full((8, 8), value, f"{order}u2")), kind)


def multiband_tiff(bands):
    return tiff(np.zeros((2, 2, bands), np.uint16), photometric="minisblack", planarconfig="contig")


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + noise(0)[24:29]
    return noise(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + noise(0)[33:]


@pytest.mark.parametrize(
    ("name", "content", "colour"),
    [
        ("a.JPG", encoded(SWATCH, "JPEG"), ORANGE),
        ("a.jpeg", encoded(SWATCH, "JPEG", progressive=True), ORANGE),
        ("a.tif", encoded(SWATCH, "TIFF", compression="tiff_lzw"), ORANGE),
        ("a.webp", encoded(SWATCH, "WEBP", lossless=True), ORANGE),
        ("a.bmp", encoded(SWATCH, "BMP"), ORANGE),
        ("really-png.jpg", encoded(SWATCH), ORANGE),
        ("with-preview.jpg", encoded(SWATCH, "MPO", save_all=True, append_images=[SWATCH]), ORANGE),
        ("grey.png", encoded(Image.new("L", (8, 8), 77)), (77, 77, 77)),
        ("palette.png", encoded(SWATCH.quantize()), ORANGE),
        ("clear-palette.png", encoded(SWATCH.quantize(), transparency=0), (255, 255, 255)),
        ("opaque.png", encoded(SWATCH.convert("RGBA")), ORANGE),
        ("half-clear.png", encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 128))), (255, 127, 127)),
        ("cmyk.jpg", encoded(Image.new("CMYK", (8, 8), (55, 155, 205, 0)), "JPEG"), ORANGE),
        ("cmyk.tiff", encoded(Image.new("CMYK", (8, 8), (55, 155, 205, 0)), "TIFF"), ORANGE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_format_gives_the_colour_that_a_person_sees(open_files, workdir, name, content, colour):
    images = open_files({f"a/{name}": content, "b/b.png": noise(0)})
    pixels = load_pixels(images, AS_IT_IS, workdir.cache)[0]
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (8, 8, 3)), atol=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(tmp_path, kind):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Stored a quarter turn anticlockwise.
    write(tmp_path, {"a": encoded(Image.fromarray(np.rot90(upright)), kind, exif=exif)})
    np.testing.assert_allclose(read_image(tmp_path / "a"), upright, atol=8)


def chunk(kind, body, checksum=None):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum or zlib.crc32(kind + body))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path, kind):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    # Orientation 6, and a resolution written as text where a fraction belongs.
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    write(tmp_path, {"a": encoded(Image.fromarray(np.rot90(upright)), kind, exif=exif)})
    np.testing.assert_allclose(read_image(tmp_path / "a"), upright, atol=8)


@pytest.mark.parametrize("before_pixels", [True, False])
@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"eXIf", b"not EXIF at all"),
        chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 2**21)),
        chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(2**21))),
        chunk(b"tEXt", b"Comment\0edited", checksum=1),
        chunk(b"pHYs", b"\0"),
    ],
    ids=["bad EXIF", "bad EXIF text", "large XMP", "large profile", "wrong checksum", "short chunk"],
)
def test_a_png_with_odd_metadata_is_read(tmp_path, extra, before_pixels):
    clean = encoded(SWATCH)
    at = 33 if before_pixels else -12
    write(tmp_path, {"a.png": clean[:at] + extra + clean[at:], "cut.png": clean[:33] + extra + clean[33:48]})
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), SWATCH)
    with pytest.raises(InputError, match="cut short"):
        read_image(tmp_path / "cut.png")


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
def test_16_bit_grey_is_scaled_by_the_depth_of_the_whole_set(open_files, workdir, depth):
    white = 2**depth - 1
    files = {"a/white.png": grey16(white), "a/dim.tif": grey16(white // 5, "TIFF", ">"), "b/0.png": grey16(0)}
    images = open_files(files)
    assert (images.bit_depth, images.notes) == (depth, (f"16-bit grey images are scaled as {depth}-bit",))
    shades = load_pixels(images, AS_IT_IS, workdir.cache)[:, 0, 0, 0]
    assert by_file(images, shades) == {"white.png": 255, "dim.tif": 51, "0.png": 0}
    dim_alone = images.subset(images.paths == "a/dim.tif")
    assert load_pixels(dim_alone, AS_IT_IS, workdir.cache).max() == 51


def test_a_new_image_is_read_at_the_recorded_depth_and_clipped(tmp_path):
    write(tmp_path, {"dim.png": grey16(819), "bright.png": grey16(5000)})
    assert read_image(tmp_path / "dim.png", 12).getpixel((0, 0)) == (51, 51, 51)
    assert read_image(tmp_path / "bright.png", 12).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (multiband_tiff(13), "13-band TIFF; for EuroSAT, use the RGB version"),
        (multiband_tiff(6), "6-band TIFF"),
        (encoded(SWATCH, "TIFF", save_all=True, append_images=[SWATCH]), "an image stack"),
        (encoded(Image.new("F", (8, 8), 0.5), "TIFF"), "floating-point pixels"),
        (encoded(Image.new("I", (8, 8), -1000), "TIFF"), "negative or 32-bit pixels"),
        (png_claiming(9_000), "past the limit of 80,000,000 pixels"),
        (png_claiming(100_000), "past the limit of 80,000,000 pixels"),
        (tiff(np.ones((8, 8, 3), np.float32), photometric="rgb"), "floating-point pixels"),
        (tiff(np.ones((8, 8, 3), np.uint16), photometric="cielab"), "16-bit TIFF in CIELAB colour"),
        (tiff(np.ones((8, 8), np.uint8), np.ones((7, 5), np.uint8)), "an image stack"),
        (tiff(np.ones((8, 8, 3), np.uint16), photometric="rgb")[:-40], "cut short"),
        (b"II*\0" + bytes(20), "cut short"),
        (b"<html>Not found</html>", "not a JPEG, PNG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_one_picture_is_refused_by_name(open_files, tmp_path, content, message):
    with pytest.raises(InputError, match=rf"cat/x\.tif: .*{message}"):
        open_files(PETS | {"cat/x.tif": content})
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "set/cat/x.tif")


def test_damaged_files_are_named_together_and_skipped_only_on_request(open_files, pets):
    whole = noise(5, "JPEG", size=64)
    broken = {"cat/half.jpg": whole[: len(whole) // 2], "dog/empty.png": b""}
    rows = [f"{name},{name[:3]}" for name in [*PETS, *broken, "dog/gone.png"]]
    with pytest.raises(InputError) as refusal:
        open_files(PETS | broken | {"labels.csv": "\n".join(["file,label", *rows])})
    for part in (
        "half.jpg: cut short",
        "empty.png: the file is empty",
        "gone.png: no such",
        "--skip-damaged",
    ):
        assert part in str(refusal.value)

    images = open_files({}, skip_damaged=True)
    assert images.fingerprint == pets.fingerprint
    assert images.notes == (
        "skipped 3 damaged or missing image(s): cat/half.jpg, dog/empty.png, dog/gone.png",
    )
    assert len(open_files({"cat/half.jpg": whole, "dog/empty.png": whole, "dog/gone.png": whole})) == 7


def test_a_broken_link_is_a_missing_file(pets, tmp_path, workdir):
    (tmp_path / "pets/cat/e.png").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"cat/e\.png: no such file"):
        opened(tmp_path / "pets", workdir)


@pytest.mark.parametrize("size", [16, 28, 84, 112, 224])
def test_preprocessing_equals_torchvision(size):
    from torchvision import transforms

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 130, 3), dtype=np.uint8))
    cropped = transforms.CenterCrop(size)(transforms.Resize([int(1.15 * size)] * 2)(image))
    np.testing.assert_array_equal(preprocess(image, Preprocessing(size=size)), cropped)
    whole = transforms.Resize([size, size])(image)
    np.testing.assert_array_equal(preprocess(image, Preprocessing(size=size, crop=False)), whole)


def test_images_are_found_in_files_and_folders_without_junk(tmp_path):
    write(tmp_path, PETS | {"cat/._a.png": b"x", "cat/notes.txt": b"x", "none/notes.txt": b"x"})
    found = find_images([tmp_path / "dog/d.png", tmp_path / "cat", tmp_path / "cat/a.png"])
    assert found == [tmp_path / name for name in ("cat/a.png", "cat/b.png", "dog/d.png")]
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path / "none"])
    with pytest.raises(InputError, match="does not exist"):
        find_images([tmp_path / "gone"])

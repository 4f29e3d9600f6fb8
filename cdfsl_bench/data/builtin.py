"""Two small sets that need no download. Each is written once into the cache, as class folders in a zip."""

import io
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cdfsl_bench.cache import Cache

# Capitals, and small letters unlike any capital. None of the training letters passes for a digit.
_LETTERS = {"train": "ACDEFHJKLMNPRTUVWXYadehk", "val": "BGbfmn", "test": "QSZrty"}
_IMAGES_PER_CLASS = {"train": 32, "val": 60, "test": 60}
_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "Mono", "Mono-Oblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic")),
    *("cmr10", "cmss10", "cmtt10"),
)
_CANVAS = 96
_VERSION = 1


def _digits() -> Iterator[tuple[str, Image.Image]]:
    """From scikit-learn's own file, since importing it takes seconds. A line is 8 x 8 pixels and a label."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    for number, line in enumerate(np.loadtxt(str(file), dtype=int, delimiter=",")):
        pixels = np.rint(line[:-1].reshape(8, 8) * 255 / 16).astype(np.uint8)
        yield f"{line[-1]}/{number:04}", Image.fromarray(pixels)


def _glyphs() -> Iterator[tuple[str, Image.Image]]:
    folder = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", _CANVAS // 2) for name in _FONTS]
    for split, letters in _LETTERS.items():
        for letter in letters:
            random = np.random.default_rng(ord(letter))
            label = f"{'capital' if letter.isupper() else 'small'}-{letter}"
            for number in range(_IMAGES_PER_CLASS[split]):
                yield f"{split}/{label}/{number:02}", _draw(letter, fonts[number % len(fonts)], random)


def _draw(letter: str, font: ImageFont.FreeTypeFont, random: np.random.Generator) -> Image.Image:
    """A light letter on black: thickened, rotated, framed and reduced to 8-16 pixels."""
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    middle = (_CANVAS / 2, _CANVAS / 2)
    ImageDraw.Draw(canvas).text(middle, letter, 255, font, "mm", stroke_width=int(random.integers(0, 3)))
    canvas = canvas.rotate(random.uniform(-20, 20), Image.Resampling.BILINEAR)
    ink = canvas.crop(canvas.getbbox())
    side = round(max(ink.size) * random.uniform(1.0, 1.25))
    frame = Image.new("L", (side, side))
    frame.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
    size = int(random.integers(8, 17))
    return frame.resize((size, size), Image.Resampling.BOX)


BUILTIN = {"digits": _digits, "glyphs": _glyphs}


def builtin_archive(name: str, cache: Cache) -> Path:
    def write(path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for stem, image in BUILTIN[name]():
                # Uncompressed, so that the fingerprint does not depend on the version of a compressor.
                content = io.BytesIO()
                image.save(content, "PPM")
                archive.writestr(zipfile.ZipInfo(f"{stem}.pgm"), content.getvalue())

    return cache.fetch("archives", f"{name}-{_VERSION}.zip", write)

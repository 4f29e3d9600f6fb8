"""Images to label, from files, folders or memory, to pixels."""

import io
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from cdfsl_bench.data.decode import to_pixels
from cdfsl_bench.data.files import Folder, UnreadableError, find_images
from cdfsl_bench.data.threads import in_threads
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError

# Pixels wait for the network in a temporary file. Images that it has no room for are decoded again.
SPOOL_BYTES = 2**30
_DAMAGED_NAMED = 10

Given = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
# An image's pixels, or why it has none.
Decoded = np.ndarray | str


@contextmanager
def decoded(
    images: Given | Iterable[Given],
    bit_depth: int | None,
    preprocessing: Preprocessing,
    skip_damaged: bool,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Iterator[tuple[list[str], Iterator[np.ndarray]]]:
    """The usable images' names and pixels. All are decoded first, so a bad one costs no work of the network."""

    def decode(name: str, image: Path | bytes | Image.Image | np.ndarray) -> Decoded:
        try:
            content = Folder(image.parent).read(image.name) if isinstance(image, Path) else image
            return to_pixels(content, bit_depth, preprocessing)
        except UnreadableError as error:
            return f"cannot read {name}: {error}."

    def pixels_of(source: tuple[str, Path | Decoded]) -> Decoded:
        name, image = source
        return decode(name, image) if isinstance(image, Path) else image

    def again(source: tuple[str, Path | Decoded]) -> np.ndarray:
        if isinstance(pixels := pixels_of(source), str):
            raise InputError(f"{pixels} It changed while the images were labelled. Run this again.")
        return pixels

    # What is in memory is read at once: a camera's loop may reuse its buffer, or close its image.
    sources = [
        (name, each if isinstance(each, Path) else decode(name, each)) for name, each in _named(images)
    ]
    shape, room = (preprocessing.size, preprocessing.size, 3), SPOOL_BYTES // (3 * preprocessing.size**2)
    usable, problems = list[tuple[str, Path | Decoded]](), list[str]()
    with tempfile.TemporaryFile() as spool:
        for source, pixels in zip(sources, in_threads(pixels_of, sources), strict=True):
            if isinstance(pixels, str):
                problems.append(pixels)
            else:
                usable.append(source)
                if len(usable) <= room:
                    spool.write(pixels.data)
            progress(len(usable) + len(problems), len(sources))
        _report(problems, len(sources), skip_damaged)
        spool.seek(0)
        waiting = (np.ndarray(shape, np.uint8, spool.read(math.prod(shape))) for _ in usable[:room])
        yield [name for name, _ in usable], chain(waiting, in_threads(again, usable[room:]))


def _named(images: Given | Iterable[Given]) -> Iterator[tuple[str, Path | bytes | Image.Image | np.ndarray]]:
    for position, each in enumerate([images] if _is_single(images) else images):  # type: ignore[arg-type]
        name = f"<image {position}>"
        if isinstance(each, str | os.PathLike):
            yield from ((str(path), path) for path in find_images([Path(each)]))
        elif isinstance(each, bytes | bytearray | memoryview):
            yield name, bytes(each)
        elif isinstance(each, Image.Image | np.ndarray):
            yield name, each
        else:
            raise InputError(
                f"{name} is of type {type(each).__name__}. Give a path, a file's bytes, a PIL image or a NumPy array."
            )


def _is_single(images: object) -> bool:
    if isinstance(images, np.ndarray):
        # It may also be a batch, or hold paths.
        return images.ndim == 0 or (images.ndim != 4 and images.dtype.kind not in "OU")
    return isinstance(images, str | bytes | bytearray | memoryview | io.IOBase) or not isinstance(
        images, Iterable
    )


def _report(problems: list[str], total: int, skip_damaged: bool) -> None:
    if problems and (not skip_damaged or len(problems) == total):
        lines = [f"{len(problems):,} of the {total:,} images cannot be used:", *problems[:_DAMAGED_NAMED]]
        way_out = ", or add --skip-damaged to leave them out" if len(problems) < total else ""
        raise InputError("\n  ".join(lines) + f"\nReplace them{way_out}.")
    for problem in problems:
        warnings.warn(f"skipped: {problem}", stacklevel=1)

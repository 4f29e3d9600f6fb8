"""A set's images, decoded once into one file."""

from functools import partial
from pathlib import Path

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.decode import to_pixels
from cdfsl_bench.data.files import Reader, Tree, UnreadableError
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.scan import digest_of
from cdfsl_bench.data.threads import in_threads
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Preprocessing
from cdfsl_bench.records.errors import InputError


def load_pixels(images: ImageSet, preprocessing: Preprocessing, cache: Cache) -> np.ndarray:
    """A read-only memory map, (images, size, size, 3) uint8, in the set's order."""
    members = digest_of("".join(images.digests.tolist()).encode())
    key = key_of(members, images.decoding, preprocessing.key)
    path = cache.fetch("pixels", f"{key}.npy", partial(_write, images, preprocessing, cache))
    return np.load(path, mmap_mode="r")


def decode_pixels(images: ImageSet, preprocessing: Preprocessing, cache: Cache) -> np.ndarray:
    """The same in memory, for a few images that are needed once."""
    pixels = np.empty((len(images), preprocessing.size, preprocessing.size, 3), np.uint8)
    with images.origin.open(cache) as tree:
        readers = tree.readers(images.paths.tolist())
        for index, each in in_threads(partial(_pixels_of, images, preprocessing, tree), readers):
            pixels[index] = each
    return pixels


def _write(images: ImageSet, preprocessing: Preprocessing, cache: Cache, path: Path) -> None:
    shape = (len(images), preprocessing.size, preprocessing.size, 3)
    # Plain writes: through a memory map, a full disk would kill the process with SIGBUS.
    with images.origin.open(cache) as tree, path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        start, readers = file.tell(), tree.readers(images.paths.tolist())
        for index, pixels in in_threads(partial(_pixels_of, images, preprocessing, tree), readers):
            file.seek(start + index * pixels.nbytes)
            file.write(pixels.data)


def _pixels_of(
    images: ImageSet, preprocessing: Preprocessing, tree: Tree, file: tuple[int, Reader]
) -> tuple[int, np.ndarray]:
    index, read = file
    name = images.paths[index]
    try:
        content = read()
        if digest_of(content) != images.digests[index]:
            raise UnreadableError("its content is different")
        return index, to_pixels(content, images.bit_depth, preprocessing)
    except UnreadableError as error:
        raise InputError(
            f"{name} in {tree.path} has changed since the set was opened: {error}. Run this again."
        ) from None

"""Small data sets on disk, and what a test needs to compare them."""

import io
import zipfile

import numpy as np
import tifffile
from PIL import Image

from cdfsl_bench.data import open_data
from cdfsl_bench.records.data import Data


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def tiff(*pages, **options):
    """Arrays as the pages of a TIFF. A page may be a pair of an array and options of its own."""
    content = io.BytesIO()
    with tifffile.TiffWriter(
        content, byteorder=options.pop("byteorder", "<"), bigtiff=options.pop("bigtiff", False)
    ) as file:
        for page in pages:
            values, own = page if isinstance(page, tuple) else (page, {})
            file.write(values, metadata=None, **options | own)
    return content.getvalue()


def noise(seed, kind="PNG", size=8):
    """The bytes of an image that no other seed gives."""
    pixels = np.random.default_rng(seed).integers(0, 256, (size, size, 3), dtype=np.uint8)
    return encoded(Image.fromarray(pixels), kind)


def scene(seed, size=96):
    """A picture with detail at every scale, as a photo has."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 200, (side, side, 3), dtype=np.uint8)).resize((size, size))
        for side in (3, 8, 20)
    ]
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))


PETS = {"cat/a.png": noise(0), "cat/b.png": noise(1), "dog/c.png": noise(2), "dog/d.png": noise(3)}
PET_LABELS = {"a.png": "cat", "b.png": "cat", "c.png": "dog", "d.png": "dog"}


def under(prefix, files):
    return {f"{prefix}/{name}": content for name, content in files.items()}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def opened(place, workdir, **options):
    return open_data(Data(data=str(place), **options), workdir)


def by_file(images, values):
    return {path.rpartition("/")[2]: value for path, value in zip(images.paths, values, strict=True)}


def labels_of(images):
    return by_file(images, [images.classes[label] for label in images.labels])


def groups_of(images):
    """The file names of each group, sorted."""
    groups = by_file(images, images.groups.tolist())
    return sorted(sorted(name for name in groups if groups[name] == group) for group in set(groups.values()))

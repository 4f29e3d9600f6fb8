"""A NumPy archive with an array of images and one of labels, or a pair for each split, as MedMNIST has."""

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from cdfsl_bench.data.archives import CORRUPT, check_totals
from cdfsl_bench.data.files import MAX_FILE_BYTES, UnreadableError
from cdfsl_bench.data.layouts.groupcolumns import kind_of
from cdfsl_bench.data.layouts.listing import split_named, split_within
from cdfsl_bench.data.layouts.packs.pack import Pack
from cdfsl_bench.data.layouts.table import LabelRow, LabelTable, column_name, several_labels, without_point
from cdfsl_bench.data.raster import FLOATING, MAX_PIXELS, TOO_LARGE, unsigned
from cdfsl_bench.records.errors import InputError

_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "img", "x", "data", "arr0"), "images"),
    **dict.fromkeys(("labels", "label", "y", "targets", "target", "arr1"), "label"),
    **dict.fromkeys(("classes", "classnames", "labelnames", "targetnames"), "names"),
}


class _Array(NamedTuple):
    entry: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool

    @property
    def name(self) -> str:
        return self.entry.removesuffix(".npy")

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


class Arrays(Pack):
    """Its images are numbered through all its splits."""

    def table(self) -> LabelTable | None:
        with self._opened() as archive:
            splits = self._splits(archive)
            if not any("label" in arrays for arrays in splits.values()):
                return None
            for arrays in splits.values():
                self._check_images(arrays["images"])
            counts = [arrays["images"].shape[0] for arrays in splits.values()]
            check_totals(self.path, sum(counts), sum(each.file_size for each in archive.infolist()))
            names = next(
                (self._load(archive, each) for role, _, each in self._index(archive) if role == "names"), None
            )
        groups = sorted({role for arrays in splits.values() for role in arrays if kind_of(role)})

        def rows() -> Iterator[LabelRow]:
            number = 0
            with self._opened() as archive:
                for split, arrays in splits.items():
                    images = arrays["images"]
                    columns = {
                        role: self._load(archive, each, images)
                        for role, each in arrays.items()
                        if role in ("label", *groups)
                    }
                    for row in range(images.shape[0]):
                        place = f"{self.name}, {images.name}[{row}]"
                        cells = {role: _text(columns[role][row]) for role in groups if role in columns}
                        label = _label(columns["label"][row], names, place) if "label" in columns else ""
                        yield LabelRow(
                            place, cells | {"file": self.file_of(number), "label": label, "split": split}
                        )
                        number += 1

        titles = ["file", "label", "split", *groups]
        return LabelTable(
            self.name, "NumPy arrays", titles, rows, "file", "label", lists_unlabelled=True, is_pack=True
        )

    def contents(self, numbers: Sequence[int]) -> Iterator[bytes | UnreadableError]:
        with self._opened() as archive:
            start = 0
            for arrays in self._splits(archive).values():
                images = arrays["images"]
                with archive.open(images.entry) as file:
                    _read_header(images.entry, file)
                    first = file.tell()
                    for row in (
                        number - start for number in numbers if 0 <= number - start < images.shape[0]
                    ):
                        file.seek(first + row * images.row_bytes)
                        values = np.frombuffer(file.read(images.row_bytes), images.dtype)
                        yield _as_file(values.reshape(images.shape[1:]))
                start += images.shape[0]

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except InputError:
            raise
        except (*CORRUPT, NotImplementedError, RuntimeError, ValueError) as error:
            raise self.damaged(error) from None

    def _index(self, archive: zipfile.ZipFile) -> Iterator[tuple[str, str, _Array]]:
        """The role and split of each array that has a role, by its name, such as `train_images` or `y_test`."""
        for entry in archive.infolist():
            stem = entry.filename.removesuffix(".npy")
            words = [word for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", stem) if not split_named(word)]
            name = column_name("".join(words))
            role = _ROLES.get(name) or next(filter(kind_of, (name, name.removesuffix("s"))), None)
            if role is None or stem == entry.filename:
                continue
            with archive.open(entry) as file:
                array = _read_header(entry.filename, file)
                if (
                    not array.dtype.hasobject
                    and math.prod(array.shape) * array.dtype.itemsize > entry.file_size - file.tell()
                ):
                    raise ValueError(f"{array.name} claims the shape {array.shape}, and holds less")
            yield role, split_within(stem), array

    def _splits(self, archive: zipfile.ZipFile) -> dict[str, dict[str, _Array]]:
        """Those with images. A table of features has two axes, and is none."""
        splits: dict[str, dict[str, _Array]] = {}
        for role, split, array in self._index(archive):
            if role == "images" and len(array.shape) < 3 and not array.dtype.hasobject:
                continue
            if (other := splits.setdefault(split, {}).setdefault(role, array)) is not array:
                raise InputError(f"{self.name} has both {other.name} and {array.name}. Keep the one to use.")
        return {split: arrays for split, arrays in splits.items() if "images" in arrays}

    def _check_images(self, images: _Array) -> None:
        shape = images.shape[1:]
        if images.dtype.hasobject:
            problem = "Python objects, which only pickle reads; save one array of images of one size"
        elif images.dtype.kind not in "uib":
            problem = FLOATING
        elif len(shape) > 3 or (len(shape) == 3 and not {shape[0], shape[2]} & {1, 3}):
            problem = f"items of shape {shape}; save (height, width), or with 1 or 3 channels first or last"
        elif math.prod(sorted(shape)[-2:]) > MAX_PIXELS:
            problem = f"images {TOO_LARGE}"
        elif images.fortran_order:
            problem = "its values in Fortran's order; save it through numpy.ascontiguousarray"
        else:
            return
        raise InputError(f"{images.name} in {self.name} has {problem}.")

    def _load(self, archive: zipfile.ZipFile, array: _Array, images: _Array | None = None) -> np.ndarray:
        if array.dtype.hasobject:
            raise InputError(
                f"{array.name} in {self.name} has Python objects, which only pickle reads. Save it with .astype(str)."
            )
        if images and array.shape[:1] != images.shape[:1]:
            raise InputError(
                f"{self.name} has {images.shape[0]:,} {images.name}, and {array.name} of shape {array.shape}. "
                "Give each image one."
            )
        if len(array.shape) not in (1, 2) or math.prod(array.shape) * array.dtype.itemsize > MAX_FILE_BYTES:
            raise InputError(
                f"{array.name} in {self.name} has the shape {array.shape}. Give each image one value."
            )
        with archive.open(array.entry) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def _read_header(entry: str, file: IO[bytes]) -> _Array:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    return _Array(entry, shape, dtype, fortran_order)


def _label(value: np.ndarray, names: np.ndarray | None, place: str) -> str:
    """One value, or a 0 or 1 for each class."""
    if value.size > 1:
        if not np.isin(value, (0, 1)).all():
            raise several_labels(place, [_text(each) for each in value])
        if value.sum() > 1:
            raise several_labels(place, [_label(each, names, place) for each in np.argwhere(value)])
        return _label(np.asarray(value.argmax()), names, place) if value.any() else ""
    text = _text(value)
    if names is None or not text.isdecimal():
        return text
    if int(text) >= len(names):
        raise InputError(
            f"{place}: the label is {text}, and the file names {len(names)} classes. Correct it."
        )
    return _text(names[int(text)])


def _text(value: np.ndarray) -> str:
    item = np.ravel(value)[0].item()
    return item.decode(errors="replace") if isinstance(item, bytes) else without_point(str(item))


def _as_file(values: np.ndarray) -> bytes | UnreadableError:
    """PNM, which has no encoder whose version could change an image's digest."""
    values = np.atleast_3d(values)
    if values.shape[2] not in (1, 3):
        values = values.transpose(1, 2, 0)
    try:
        values = unsigned(values * np.uint8(255) if values.dtype == bool else values)
    except UnreadableError as error:
        return error
    height, width, channels = values.shape
    header = f"{'P5' if channels == 1 else 'P6'} {width} {height} {np.iinfo(values.dtype).max}\n"
    return header.encode() + values.astype(values.dtype.newbyteorder(">")).tobytes()

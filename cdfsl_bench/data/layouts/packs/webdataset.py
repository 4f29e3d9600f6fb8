"""A WebDataset shard: a tar in which `KEY.jpg` lies beside its label, `KEY.cls` or `KEY.json`."""

import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, islice

from cdfsl_bench.data.archives import CORRUPT, check_end, check_totals
from cdfsl_bench.data.files import MAX_FILE_BYTES, UnreadableError, check_file_size, is_image, is_junk
from cdfsl_bench.data.layouts.annotations import is_flat
from cdfsl_bench.data.layouts.jsontable import parse_json, record_row
from cdfsl_bench.data.layouts.packs.pack import Pack
from cdfsl_bench.data.layouts.table import FILE_COLUMNS, HEAD_BYTES, LABEL_COLUMNS, LabelRow, LabelTable
from cdfsl_bench.records.errors import InputError

NAME_COLUMN = "labelname"
_LABEL_ENDINGS = ("cls", "cls2", "class", "label", "cls.txt", "label.txt")
# A tar is a shard if one of its first files is a label beside an image.
_FIRST_FILES = 40


@dataclass
class _Sample:
    key: str
    # What follows the first dot of a file's name, and the file.
    files: dict[str, tuple[tarfile.TarInfo, bytes]] = field(default_factory=dict)

    @property
    def images(self) -> list[str]:
        return [ending for ending in self.files if is_image(f".{ending}")]

    @property
    def photo(self) -> str:
        """Beside it may lie a mask, which has a few flat colours, or a depth map such as `KEY.depth.png`."""
        images = sorted(self.images, key=lambda each: ("." in each, not each.startswith("jp"), each))
        return next(
            (each for each in images if len(images) == 1 or not is_flat(self.files[each][1])), images[0]
        )


class WebDataset(Pack):
    """It is read from its start to its end, compressed or not, and never copied."""

    def table(self) -> LabelTable | None:
        try:
            first = [self._row(0, sample) for sample in self._samples(set(), _FIRST_FILES)]
        except InputError:
            return None  # It is no shard, or an archive's reader says what is wrong with it.
        if not any("label" in row.cells for row in first):
            return None
        columns = dict.fromkeys(column for row in first for column in row.cells if column not in FILE_COLUMNS)

        def rows() -> Iterator[LabelRow]:
            for number, sample in enumerate(self._samples(set())):
                if len(sample.images) > 1 and all("." in ending for ending in sample.images):
                    raise InputError(
                        f"{self.name}: {sample.key} has several images ({', '.join(sample.images)}). Keep one."
                    )
                yield self._row(number, sample)

        return LabelTable(
            self.name,
            "WebDataset",
            ["file", *columns],
            rows,
            "file",
            "label",
            lists_unlabelled=True,
            is_pack=True,
        )

    def contents(self, numbers: Sequence[int]) -> Iterator[bytes | UnreadableError]:
        wanted = set(numbers)
        for number, sample in enumerate(islice(self._samples(wanted), numbers[-1] + 1)):
            if number in wanted:
                member, content = sample.files[sample.photo]
                try:
                    check_file_size(member.size)
                    yield content
                except UnreadableError as error:
                    yield error

    def _row(self, number: int, sample: _Sample) -> LabelRow:
        place, cells = f"{self.name}, {sample.key}", {}
        texts = {
            ending: content.decode("utf-8-sig", "replace") for ending, (_, content) in sample.files.items()
        }
        if "json" in texts and isinstance(record := parse_json(texts["json"], place), dict):
            plain = {
                key: each
                for key, each in record.items()
                if key.lower() in LABEL_COLUMNS or not isinstance(each, dict | list)
            }
            cells = record_row(place, plain).cells
        labels = [texts[ending].strip() for ending in _LABEL_ENDINGS if ending in texts]
        named = [
            cells.pop(column)
            for column in ("classname", "labelname", *LABEL_COLUMNS, "cls")
            if column in cells
        ]
        if labels or named:
            cells |= {"label": [*labels, *named][0], NAME_COLUMN: [*named, *labels][0]}
        return LabelRow(place, cells | {"file": self.file_of(number)}, f"{sample.key}.{sample.images[0]}")

    def _samples(self, with_images: set[int], most_files: int | None = None) -> Iterator[_Sample]:
        """Those that have an image. Its content is read only for the numbers asked for."""
        with self._opened() as tar:
            number = 0
            for key, members in groupby(
                self._members(tar, most_files), key=lambda each: _key_and_ending(each)[0]
            ):
                sample = _Sample(key)
                for member in members:
                    ending = _key_and_ending(member)[1]
                    is_label = ending in (*_LABEL_ENDINGS, "json")
                    is_wanted = (
                        number in with_images and is_image(member.name) and member.size <= MAX_FILE_BYTES
                    )
                    file = tar.extractfile(member) if is_label or is_wanted else None
                    sample.files[ending] = member, file.read(HEAD_BYTES if is_label else -1) if file else b""
                if sample.images:
                    yield sample
                    number += 1

    def _members(self, tar: tarfile.TarFile, most: int | None) -> Iterator[tarfile.TarInfo]:
        total = 0
        for count, member in enumerate(islice(iter(tar.next, None), most), 1):
            tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            total += member.size
            check_totals(self.path, count, total)
            if member.isfile() and not any(is_junk(part) for part in member.name.split("/") if part != "."):
                yield member
        if most is None:
            check_end(tar)

    @contextmanager
    def _opened(self) -> Iterator[tarfile.TarFile]:
        try:
            with tarfile.open(self.path) as tar:
                yield tar
        except (*CORRUPT, OSError) as error:
            raise self.damaged(error) from None


def _key_and_ending(member: tarfile.TarInfo) -> tuple[str, str]:
    folder, name = posixpath.split(posixpath.normpath(member.name))
    stem, _, ending = name.partition(".")
    return posixpath.join(folder, stem), ending.lower()

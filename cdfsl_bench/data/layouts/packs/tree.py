"""A folder in which the images inside packs have names too."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from cdfsl_bench.data.files import TAR_SUFFIXES, Folder, Reader, UnreadableError
from cdfsl_bench.data.layouts.packs.arrays import Arrays
from cdfsl_bench.data.layouts.packs.pack import SEPARATOR, Pack
from cdfsl_bench.data.layouts.packs.parquet import Parquet
from cdfsl_bench.data.layouts.packs.webdataset import WebDataset

KINDS: dict[str, type[Pack]] = {
    ".parquet": Parquet,
    ".npz": Arrays,
    **dict.fromkeys(TAR_SUFFIXES, WebDataset),
}
_INSIDE = re.compile(rf"(.+(?:{'|'.join(map(re.escape, KINDS))})){SEPARATOR}([0-9]+)", re.IGNORECASE)


def open_pack(path: Path, name: str) -> Pack | None:
    """By its suffix alone."""
    return next((kind(path, name) for suffix, kind in KINDS.items() if name.lower().endswith(suffix)), None)


class PackedFolder(Folder):
    def stamp(self, name: str) -> str | None:
        inside = _INSIDE.fullmatch(name)
        return super().stamp(inside[1] if inside else name)

    def read(self, name: str, head: int | None = None) -> bytes:
        if not _INSIDE.fullmatch(name):
            return super().read(name, head)
        [(_, read)] = self.readers([name])
        return read()[:head]

    def readers(self, names: Sequence[str]) -> Iterator[tuple[int, Reader]]:
        """Each pack is gone through once, from its start."""
        places: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, name in enumerate(names):
            if inside := _INSIDE.fullmatch(name):
                places[inside[1]][int(inside[2])].append(index)
            else:
                yield index, partial(self.read, name)
        for name, by_number in places.items():
            pack, numbers = open_pack(self.path / name, name), sorted(by_number)
            assert pack is not None
            contents = pack.contents(numbers)
            for number in numbers:
                content = next(contents, UnreadableError("no such row"))
                yield from ((index, partial(_given, content)) for index in by_number[number])


def _given(content: bytes | UnreadableError) -> bytes:
    if isinstance(content, UnreadableError):
        raise content
    return content

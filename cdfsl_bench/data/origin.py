"""Where a set's files are: small enough to send to a worker, which opens them again."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.archives import Zip, open_tar
from cdfsl_bench.data.builtin import builtin_archive
from cdfsl_bench.data.files import TAR_SUFFIXES, Tree
from cdfsl_bench.data.layouts.packs.tree import PackedFolder
from cdfsl_bench.records.errors import InputError


@dataclass(frozen=True)
class Origin:
    """An absolute folder or archive, or the name of a built-in set."""

    place: Path | str

    def open(self, cache: Cache) -> closing[Tree]:
        return closing(self._tree(cache))

    def _tree(self, cache: Cache) -> Tree:
        place = self.place
        if isinstance(place, str):
            return Zip(builtin_archive(place, cache))
        if place.is_dir():
            return PackedFolder(place)
        if not place.exists():
            raise InputError(f"{place} does not exist here. Every node needs the data at the same path.")
        if place.name.lower().endswith(".zip"):
            return Zip(place)
        if place.name.lower().endswith(TAR_SUFFIXES):
            return open_tar(place, cache)
        raise InputError(
            f"{place} is not a data set. Give a folder, a zip or tar archive, a label file, Parquet or a .npz."
        )

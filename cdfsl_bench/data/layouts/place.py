"""What a layout's reader is shown, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from cdfsl_bench.data.files import Tree
from cdfsl_bench.data.layouts.annotations import find_annotations
from cdfsl_bench.data.layouts.cropdiseases import read_cropdiseases
from cdfsl_bench.data.layouts.folders import read_folders
from cdfsl_bench.data.layouts.listing import Listing
from cdfsl_bench.data.layouts.packs.tree import PackedFolder, open_pack
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.table import LabelTable
from cdfsl_bench.records.errors import InputError

# As many pictures as a set's description may have.
_STRAY_IMAGES = 3


@dataclass(frozen=True)
class Claim:
    """A reader's word that a tree is its own. `evidence` is a file or folder that says so."""

    evidence: str
    read: Callable[[], Listing]
    # A file that only may hold labels gives way to any that does.
    is_sure: bool = True


@dataclass(frozen=True)
class Place:
    """`chosen` is the one file that the user pointed at. Without `every_split`, a benchmark set has only its own."""

    tree: Tree
    chosen: str | None
    reroot: str | None
    every_split: bool

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.tree, self.reroot)

    @cached_property
    def packs(self) -> dict[str, LabelTable]:
        """The files that hold images, by name."""
        if not isinstance(self.tree, PackedFolder):
            return {}
        packs = filter(None, (open_pack(self.tree.path / name, name) for name in self._files))
        tables, errors = {}, []
        for pack in packs:
            try:
                if table := pack.table():
                    tables[pack.name] = table
            except InputError as error:
                errors.append(error)
        # Among loose images, and without a sound pack beside it, such a file is something else than the set.
        if errors and (tables or self.chosen or len(self.tree.images) <= _STRAY_IMAGES):
            raise errors[0]
        return tables

    def loose_files(self, suffixes: tuple[str, ...]) -> list[str]:
        """Those that are no packs."""
        return [name for name in self._files if name.lower().endswith(suffixes) and name not in self.packs]

    @cached_property
    def folders(self) -> Listing | InputError:
        """The classes that the folders give, or why they give none."""
        annotations = find_annotations(self.tree)
        photos = [name for name in self.tree.images if name not in annotations]
        try:
            listing = read_cropdiseases(photos, self.every_split) or read_folders(photos, self.tree.path)
        except InputError as error:
            return error
        if not annotations:
            return listing
        return listing.noting(
            f"left out {len(annotations):,} mask(s) or overlay(s), such as {min(annotations)}"
        )

    @property
    def _files(self) -> list[str]:
        return [self.chosen] if self.chosen else self.tree.names

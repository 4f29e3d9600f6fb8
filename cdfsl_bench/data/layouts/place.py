"""What a layout's reader is shown: a tree, what the user said of it, and what several readers ask of it."""

from dataclasses import dataclass
from functools import cached_property

from cdfsl_bench.data.files import Folder, Tree
from cdfsl_bench.data.layouts.annotations import find_annotations
from cdfsl_bench.data.layouts.columns import Columns
from cdfsl_bench.data.layouts.cropdiseases import read_cropdiseases
from cdfsl_bench.data.layouts.folders import read_folders
from cdfsl_bench.data.layouts.labelfiles import TABLE_SUFFIXES, Tables, find_tables
from cdfsl_bench.data.layouts.listing import Listed, Listing, UnclearError
from cdfsl_bench.data.layouts.packs.tree import PackedFolder, open_pack
from cdfsl_bench.data.layouts.paths import Finder
from cdfsl_bench.data.layouts.pattern import Pattern
from cdfsl_bench.data.layouts.table import LabelTable, column_name
from cdfsl_bench.data.lineup import Lineups
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError

# As many pictures as a set's description may have.
_STRAY_IMAGES = 3


@dataclass(frozen=True)
class Place:
    """`chosen` is the one file that the user pointed at. Without `every_split`, a benchmark set has only its own."""

    tree: Tree
    chosen: str | None
    data: Data
    every_split: bool
    lineups: Lineups

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.tree, self.data.reroot, looks_around=bool(self.chosen))

    @cached_property
    def columns(self) -> Columns:
        said = (self.data.file_column, self.data.label_column, self.data.group_column)
        return Columns(self.finder, *(column_name(each or "") for each in said))

    @cached_property
    def pattern(self) -> Pattern | None:
        return Pattern(self.data.pattern) if self.data.pattern else None

    @cached_property
    def tables(self) -> Tables:
        return find_tables(self.tree, self.loose_files(TABLE_SUFFIXES), self.columns, bool(self.chosen))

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
    def photos(self) -> list[str]:
        annotations = find_annotations(self.tree)
        return [name for name in self.tree.images if name not in annotations]

    def without_masks(self, listing: Listing) -> Listing:
        return listing.leaving_out(set(self.tree.images) - set(self.photos), "mask(s) or overlay(s)")

    @cached_property
    def folders(self) -> Listing | InputError:
        """The classes that the folders give, or why they give none."""
        photos = [name for name in self.photos if not self.pattern or self.pattern.read(Listed(name, ""))]
        try:
            listing = read_cropdiseases(photos, self.every_split)
            return self.without_masks(
                listing or read_folders(photos or self.photos, self.tree.path, self.lineups)
            )
        except InputError as error:
            return error

    def check_columns(self) -> None:
        """A column that the user names must not be passed over."""
        for key in ("file_column", "label_column", "group_column"):
            if not (said := getattr(self.data, key)):
                continue
            titles = [title for each in (*self.tables.all, *self.packs.values()) for title in each.titles]
            if column_name(said) not in map(column_name, titles):
                others = [suggest(said, dict.fromkeys(titles))] if titles else self.tables.reasons.values()
                raise InputError(
                    " ".join([f'no table in {self.data.data} has the column "{said}".', *others])
                )

    def choice_of_files(self, problem: str, names: list[str]) -> UnclearError:
        if not isinstance(self.tree, Folder):
            return UnclearError(f"{problem}. Unpack the archive, and point at the one to use.")
        choices = [{"data": str(self.tree.path / name)} for name in sorted(dict.fromkeys(names), key=len)]
        return UnclearError(f"{problem}. Point at the one to use, or move the others away.", choices)

    @property
    def _files(self) -> list[str]:
        return [self.chosen] if self.chosen else self.tree.names

"""What every layout's reader returns, and the names that splits go by."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

from cdfsl_bench.records.errors import InputError

# The one class of a set that is read without labels.
UNLABELLED = ""
SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "base"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "novel"), "test"),
}


class Listed(NamedTuple):
    """One image: its name in the tree, which may lack it, and what the layout says about it."""

    path: str
    label: str
    split: str = ""
    # Each as a kind and a value, such as "patient:p3". Images that share any one belong together.
    groups: tuple[str, ...] = ()
    # For an image in a pack: the path that it had before.
    named: str = ""
    # The cells of a table's other columns, by column. The pixels may show that one of them holds groups.
    cells: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Listing:
    layout: str
    entries: list[Listed]
    notes: tuple[str, ...] = ()
    # The benchmark set, where the layout itself tells.
    benchmark: str | None = None
    # Those that the labels come from.
    files: tuple[str, ...] = ()
    # The images that it lists without a label. They are no entries.
    unlabelled: tuple[Listed, ...] = ()
    # As in an `ImageSet`.
    drawn: frozenset[str] | None = None

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def leaving_out(self, paths: Collection[str], what: str) -> Self:
        return self.noting(f"left out {len(paths):,} {what}, such as {min(paths)}") if paths else self


class UnclearError(InputError):
    """A set may be read in several ways. Each choice has the fields of `Data` that might settle it."""

    def __init__(self, problem: str, choices: Sequence[dict[str, str]] = ()) -> None:
        super().__init__(problem)
        self.choices = choices


class NoClassesError(UnclearError):
    """Its images lie in one folder."""


def split_named(name: str) -> str:
    """The split that a name such as `novel` or `Training` stands for, or ""."""
    return _SPLIT_WORDS.get(name.strip().lower(), "")


def split_within(name: str) -> str:
    """The one split that a name such as `seg_train` or `TestSet` mentions, or ""."""
    found = {split_named(word) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)} - {""}
    return found.pop() if len(found) == 1 else ""


def are_numbered(names: Collection[str]) -> bool:
    """Whether names differ only in a count beside some text, as `clip7` and `clip12` do, and `7` and `12` do not."""
    shapes = {re.sub(r"(?<!\d)\d{1,7}(?!\d)", "0", name.lower()) for name in names}
    return len(shapes) == 1 < len(names) and shapes != {"0"}


@cache
def class_name(text: str) -> str:
    """One spelling for a name, however its accents and spaces were stored, and always valid Unicode."""
    return " ".join(unicodedata.normalize("NFC", text.encode(errors="replace").decode()).split())


def without_repeats(placed: Iterable[tuple[str, Listed]]) -> list[Listed]:
    """The entries of a list, each with its place in it, less those that an earlier one repeats."""
    first: dict[tuple[str, str], tuple[str, Listed]] = {}
    for place, entry in placed:
        earlier_place, earlier = first.setdefault((entry.path, entry.split), (place, entry))
        if earlier.label != entry.label:
            raise InputError(
                f'{place}: {entry.path} is labelled "{entry.label}" here and "{earlier.label}" at '
                f"{earlier_place}. Give each image one label."
            )
    return [entry for _, entry in first.values()]

"""What may say that images belong together: any part of their names, any folder level and any column."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from cdfsl_bench.data.layouts.listing import Listed, class_name

_MOST_PARTS = 8
# A name is cut at its punctuation into words, and also between letters and digits into pieces.
_CUTS = {
    "word": re.compile(r"([\W_]+)"),
    "piece": re.compile(r"([\W_]+|(?<=\d)(?=[^\W\d_])|(?<=[^\W\d_])(?=\d))"),
}
# Roboflow and Augmentor call their versions of a photo so. These need no test.
_SUFFIX = r"(?:jpe?g|png|bmp|tiff?|webp|gif)"
_EXPORTS = (
    re.compile(rf"(.+?)(?:[_.-]{_SUFFIX})?\.rf\.[0-9a-z]{{6,}}.*"),
    re.compile(rf".*?_original_(.+)\.{_SUFFIX}_[0-9a-f-]{{36}}"),
)


class Names:
    """The paths and cells of some images, cut up as the clues ask."""

    def __init__(self, entries: Sequence[Listed]) -> None:
        self.entries = entries
        # A pack's own name says nothing of the images in it.
        paths = [(entry.named or entry.path).rpartition("/") for entry in entries]
        self.stems = [name.rpartition(".")[0].lower() for _, _, name in paths]
        cut = {folder: list(map(class_name, folder.split("/"))) for folder, _, _ in paths}
        self.folders = [cut[folder] for folder, _, _ in paths]

    @cached_property
    def parts(self) -> dict[str, list[list[str]]]:
        """Each name's words or pieces, at the even places, with what parts them in between."""
        return {
            unit: [cut.split(stem.strip(" _-.()[]")) for stem in self.stems] for unit, cut in _CUTS.items()
        }


class Clue(NamedTuple):
    title: str
    # It starts the name of each group, as in "folder:cat/clip7". Such names are stored with what a method saw.
    kind: str
    # For each image; empty where the clue says nothing.
    values: Callable[[Names], list[str]]
    is_column: bool = False

    def name(self, label: str, value: str) -> str:
        """Classes often number their clips alike, so a part of a path holds only within its class."""
        return f"{self.kind}:{value}" if self.is_column else f"{self.kind}:{label}/{value}"


def propose(names: Names) -> Iterator[Clue]:
    for column in dict.fromkeys(column for entry in names.entries for column, _ in entry.cells):
        yield Clue(f'the column "{column}"', column, partial(_cells, column), is_column=True)
    for level in range(min(max(map(len, names.folders)), _MOST_PARTS)):
        title = f"the folder {level} above the image's own" if level else "the image's folder"
        yield Clue(title, "folder", partial(_folders, slice(-level - 1, -level or None)))
        yield Clue(f"folder {level + 1} of the path", "folder", partial(_folders, slice(level, level + 1)))
        yield Clue(
            f"the first {level + 1} folders of the path", "folder", partial(_folders, slice(level + 1))
        )
    yield Clue("another image's name within the name", "photo", _originals)
    for unit, parts in names.parts.items():
        lengths = sorted(len(each) // 2 + 1 for each in parts)
        # The pieces of a hash or a UUID mean nothing, and are many.
        if unit == "word" or lengths[len(lengths) // 2] <= 2 * _MOST_PARTS:
            for count in range(1, min(lengths[-1], _MOST_PARTS + 1)):
                yield from _cuts(unit, count)
    for count in (1, 2, 3):
        yield Clue(f"the name without its last {count} character(s)", "number", partial(_shortened, count))


def exported_photos(names: Names) -> list[str]:
    """For each version that a known tool wrote, and for its original, the original's name."""
    found = [next(filter(None, (each.fullmatch(stem) for each in _EXPORTS)), None) for stem in names.stems]
    originals = {each[1] for each in found if each}
    return [
        each[1] if each else stem * (stem in originals) for each, stem in zip(found, names.stems, strict=True)
    ]


def possible_names(entries: Sequence[Listed]) -> Iterator[list[str]]:
    """Under each clue, the name that each image's group would have. Another set may have shown the clue true."""
    names = Names(entries)
    for clue in propose(names):
        yield [
            clue.name(entry.label, value) for entry, value in zip(entries, clue.values(names), strict=True)
        ]


def _cuts(unit: str, count: int) -> Iterator[Clue]:
    units, span = f"{count} {unit}(s)", 2 * count - 1
    for title, kind, cut in (
        (f"the name's first {units}", "source", slice(span)),
        (f"the name without its last {units}", "source", slice(-span - 1)),
        (f"the name's last {units}", "photo", slice(-span, None)),
        (f"the name without its first {units}", "photo", slice(span + 1, None)),
        (f"{unit} {count + 1} of the name", "photo", slice(span + 1, span + 2)),
        (f"{unit} {count + 1} from the name's end", "photo", slice(-span - 2, -span - 1)),
    ):
        yield Clue(title, kind, partial(_parts, unit, cut))


def _cells(column: str, names: Names) -> list[str]:
    return [dict(entry.cells).get(column, "") for entry in names.entries]


def _folders(cut: slice, names: Names) -> list[str]:
    """An image that lies in its class's own folder has none."""
    chosen = [folders[cut] for folders in names.folders]
    return [
        "/".join(each) * (each[-1:] != [entry.label])
        for each, entry in zip(chosen, names.entries, strict=True)
    ]


def _parts(unit: str, cut: slice, names: Names) -> list[str]:
    return ["".join(parts[cut]) for parts in names.parts[unit]]


def _shortened(count: int, names: Names) -> list[str]:
    return [stem[:-count] for stem in names.stems]


def _originals(names: Names) -> list[str]:
    """The longest other name in its class that a name starts or ends with, and so on to the shortest."""
    labels, words = [entry.label for entry in names.entries], names.parts["word"]
    originals: dict[tuple[str, str], str] = {}
    for label, parts in sorted(zip(labels, words, strict=True), key=lambda pair: len(pair[1])):
        ends = (
            "".join(end) for size in range(len(parts) - 2, 0, -2) for end in (parts[:size], parts[-size:])
        )
        name = "".join(parts)
        originals[label, name] = next(
            (originals[label, end] for end in ends if (label, end) in originals), name
        )
    return [originals[label, "".join(parts)] for label, parts in zip(labels, words, strict=True)]

"""A folder for each class, at any depth, with or without a folder for each split."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from cdfsl_bench.data.files import no_images
from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.listing import (
    Listed,
    Listing,
    NoClassesError,
    UnclearError,
    are_numbered,
    class_name,
    split_named,
    split_within,
)
from cdfsl_bench.data.lineup import Lineups, are_things, least_z, passing, shuffled
from cdfsl_bench.records.text import some

# An image, and the folders on the way from its class to it, but for splits.
Placed = tuple[Listed, tuple[str, ...]]
_ADD_A_TABLE = 'or add a CSV with the columns "file" and "label".'


@dataclass
class _Node:
    """A folder with images somewhere below it."""

    path: str = ""
    images: list[str] = field(default_factory=list)
    children: dict[str, "_Node"] = field(default_factory=dict)

    def everything(self) -> Iterator[str]:
        yield from self.images
        for child in self.children.values():
            yield from child.everything()


def read_folders(images: list[str], place: Path, lineups: Lineups) -> Listing:
    if not images:
        raise no_images(place)
    top = _unwrap(_nest(images))
    if not top.children:
        raise NoClassesError(
            f"the images in {place / top.path} are all in one folder, so they have no labels. "
            f"Put each class in a folder of its own, {_ADD_A_TABLE}"
        )
    placed = _without_unlabelled(
        [each for parent, split in _parents(top) for each in _classes_in(parent, split)]
    )
    if not placed:
        raise UnclearError(
            f"{', '.join(top.children)} in {place / top.path} are splits, not classes. "
            f"Give each a folder for every class, {_ADD_A_TABLE}"
        )
    notes = _check_depth(placed, place / top.path, lineups)
    listing = listing_of("class folders", ((entry.path, entry) for entry, _ in placed)).noting(*notes)
    return listing.leaving_out(
        set(images) - {entry.path for entry, _ in placed}, "image(s) outside the class folders"
    )


def _parents(top: _Node) -> list[tuple[_Node, str]]:
    """The folders that hold the classes, each with its split. Beside two splits, a flat folder is no class."""
    splits = {
        name: _unwrap(node, stop_at_class=True) for name, node in top.children.items() if split_within(name)
    }
    others = [_unwrap(node) for name, node in top.children.items() if name not in splits]
    have_classes = sum(len(node.children) > 1 for node in splits.values()) > 1
    if not others or (have_classes and not any(node.children for node in others)):
        return [(node, split_within(name)) for name, node in splits.items()]
    if flat := [name for name, node in splits.items() if name.lower() == "test" and not node.children]:
        raise UnclearError(
            f"{top.path}{flat[0]} may be a class, or images to predict. If it is no class, move it away."
        )
    return [(top, next(filter(None, map(split_named, reversed(top.path.split("/")))), ""))]


def _without_unlabelled(placed: list[Placed]) -> list[Placed]:
    """Loaders need a class folder, so people put the images to predict in one such as `test/unknown`."""
    classes = defaultdict(set)
    for entry, _ in placed:
        classes[entry.split].add(entry.label)
    known = classes["train"]
    flat = [
        split
        for split in ("val", "test")
        if len(known) > 1 == len(classes[split] - known) == len(classes[split])
    ]
    return [(entry, inner) for entry, inner in placed if entry.split not in flat]


def _nest(images: list[str]) -> _Node:
    by_folder = defaultdict(list)
    for name in images:
        by_folder[name.rpartition("/")[0]].append(name)
    root = _Node()
    for folder, names in by_folder.items():
        node = root
        for part in filter(None, folder.split("/")):
            node = node.children.setdefault(part, _Node(f"{node.path}{part}/"))
        node.images = names
    return root


def _unwrap(node: _Node, stop_at_class: bool = False) -> _Node:
    """Go down past folders that hold one folder. A split may well hold one class, but not `images`."""
    while len(node.children) == 1:
        [(name, child)] = node.children.items()
        if stop_at_class and not child.children and name.lower() != "images" and not split_named(name):
            break
        node = child
    return node


def _classes_in(parent: _Node, split: str) -> Iterator[Placed]:
    for name, node in parent.children.items():
        for path in node.everything():
            folders = path.removeprefix(node.path).split("/")[:-1]
            entry = Listed(path, class_name(name), split or (split_named(folders[0]) if folders else ""))
            yield entry, tuple(folder for folder in folders if not split_named(folder))


def _shared_depth(paths: set[tuple[str, ...]]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _check_depth(placed: list[Placed], place: Path, lineups: Lineups) -> list[str]:
    """Folders inside a class might be the classes, unless they are counted off or each shows one thing."""
    inside, loose = defaultdict(set), Counter(entry.label for entry, folders in placed if not folders)
    # A lone image beside the folders may be a cover.
    placed = [(entry, folders) for entry, folders in placed if folders or loose[entry.label] > 1]
    for entry, folders in placed:
        inside[entry.label].add(folders)
    # Where a class's images part ways, if it has none of its own.
    depths = {label: _shared_depth(each) for label, each in inside.items() if len(each) > 1}
    depths = {
        label: depth for label, depth in depths.items() if all(len(each) > depth for each in inside[label])
    }
    if not depths:
        return []
    inner = [
        name for label, depth in depths.items() for name in sorted({each[depth] for each in inside[label]})
    ]
    images = [placed[at] for at in shuffled(len(placed)) if placed[at][0].label in depths]
    paths, labels = [entry.path for entry, _ in images], [entry.label for entry, _ in images]
    evidence = lineups.test(paths, labels, [folders[depths[entry.label]] for entry, folders in images])
    if are_things(evidence):
        return []
    if not are_numbered(inner) or len(set(inner)) < len(inner) or any(map(split_within, depths)):
        raise UnclearError(
            f"cannot tell which folders in {place} are the classes: {some(inside)}, or those inside "
            f"them ({some(dict.fromkeys(inner))}). Say so with --pattern, or point at their folder."
        )
    note = f"folders such as {inner[0]} are taken for neither classes nor groups; --pattern can say otherwise"
    return [] if passing(evidence, least_z(1)) else [note]

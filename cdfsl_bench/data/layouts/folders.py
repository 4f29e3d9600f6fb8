"""A folder for each class, at any depth, with or without a folder for each split."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cdfsl_bench.data.files import no_images
from cdfsl_bench.data.layouts.classnames import listing_of
from cdfsl_bench.data.layouts.listing import (
    Listed,
    Listing,
    class_name,
    names_a_source,
    split_named,
    split_within,
)
from cdfsl_bench.data.layouts.placeholders import is_no_class
from cdfsl_bench.records.errors import InputError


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


def read_folders(images: list[str], place: Path) -> Listing:
    if not images:
        raise no_images(place)
    top = _unwrap(_nest(images))
    if not top.children:
        raise InputError(
            f"the images in {place / top.path} are all in one folder, so they have no labels. "
            'Put each class in a folder of its own, or add a CSV with the columns "file" and "label".'
        )
    if all(map(split_within, top.children)):
        parents = [
            (_unwrap(node, stop_at_class=True), split_within(name)) for name, node in top.children.items()
        ]
    else:
        parents = [(top, next(filter(None, map(split_named, reversed(top.path.split("/")))), ""))]
    entries = [entry for parent, split in parents for entry in _classes_in(parent, split, place)]
    entries = _without_unlabelled_test(entries)
    if not entries:
        raise InputError(
            f"{', '.join(top.children)} in {place / top.path} are splits, not classes. "
            'Give each a folder for every class, or add a CSV with the columns "file" and "label".'
        )
    notes = []
    if len(entries) < len(images):
        loose = sorted(set(images) - {entry.path for entry in entries})
        notes.append(f"left out {len(loose):,} image(s) outside the class folders, such as {loose[0]}")
    return listing_of("class folders", ((entry.path, entry) for entry in entries)).noting(*notes)


def _without_unlabelled_test(entries: list[Listed]) -> list[Listed]:
    """Loaders need a class folder, so people put a competition's test images in one such as `unknown`."""
    tested = {entry.label for entry in entries if entry.split == "test"}
    others = [entry for entry in entries if entry.split != "test"]
    if len(tested) != 1 or not others or not tested.isdisjoint(entry.label for entry in others):
        return entries
    return others if is_no_class(tested.pop()) else entries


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


def _classes_in(parent: _Node, split: str, place: Path) -> Iterator[Listed]:
    _refuse_unclear_depth(parent, place)
    for name, node in parent.children.items():
        label = class_name(name)
        yield from (Listed(path, label, split) for path in node.images)
        for inner, child in node.children.items():
            yield from (Listed(path, label, split or split_named(inner)) for path in child.everything())


def _refuse_unclear_depth(parent: _Node, place: Path) -> None:
    """Folders inside a class are fine, unless they might be the classes themselves."""
    inner = {
        name: [part for part in _unwrap(node).children if not (split_named(part) or names_a_source(part))]
        for name, node in parent.children.items()
    }
    holders = [name for name, parts in inner.items() if len(parts) > 1]
    repeats = Counter(part for name in holders for part in inner[name])
    suspects = [
        name
        for name in holders
        if split_within(name)
        or sum(repeats[part] > 1 for part in inner[name]) > 1
        or (len(holders) < len(inner) and not parent.children[name].images)
    ]
    if suspects:
        raise InputError(
            f"cannot tell which folders in {place / parent.path} are the classes: "
            f"{', '.join(list(inner)[:4])}, or those inside {suspects[0]} "
            f"({', '.join(inner[suspects[0]][:4])}). "
            'Point at the folder that holds the classes, or add a CSV with the columns "file" and "label".'
        )

"""One folder of images beside one label table: what the page of `label` shows, and asks for."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cdfsl_bench.data import ImageSet
from cdfsl_bench.data.files import Folder, UnreadableError
from cdfsl_bench.data.scan import digest_of
from cdfsl_bench.data.thumbnails import thumbnail
from cdfsl_bench.labels.estimates import Count, running_accuracy
from cdfsl_bench.labels.guessing import NO_CLASS
from cdfsl_bench.labels.journal import Guess
from cdfsl_bench.labels.rounds import Pool
from cdfsl_bench.labels.sheet import Sheet
from cdfsl_bench.records.errors import InputError


def shown_part(images: ImageSet) -> ImageSet:
    """Without links that lead out of the folder, and names that a table's cell cannot hold."""
    root = images.origin.place.resolve()
    fits = np.array(
        [
            name.isprintable() and "\\" not in name and (root / name).resolve().is_relative_to(root)
            for name in images.paths
        ]
    )
    if fits.all():
        return images
    note = (
        f"left out {(~fits).sum():,} image(s), such as {images.paths[~fits][0]!a}, that are links to outside "
        "the folder or have a name that a table cannot hold"
    )
    return replace(images.subset(fits), notes=(*images.notes, note))


class Desk:
    """`fit` writes a classifier from the table to a file. Images go by their `file`, as the table writes it."""

    def __init__(self, images: ImageSet, points: Tensor, table: Path, fit: Callable[[Path], None]) -> None:
        self.images, self.table, self.fit, self._points = images, table, fit, points
        self._root = Path(images.origin.place)
        way = Path(os.path.relpath(self._root.resolve(), table.parent)).as_posix()
        self._files = [posixpath.normpath(f"{way}/{name}") for name in images.paths]
        self._indices = {file: index for index, file in enumerate(self._files)}
        # A hash of its name draws an image, so the order is the same after a restart, and blind to its content.
        self._order = np.argsort([digest_of(name.encode()) for name in images.paths])

    def check(self, file: str) -> str:
        if file not in self._indices:
            raise InputError(f"{file} is no image of this folder.")
        return file

    def picture(self, file: str, side: int) -> bytes | None:
        """None unless it is one of the images that were opened, and still is what it was."""
        index = self._indices.get(file)
        try:
            content = b"" if index is None else Folder(self._root).read(self.images.paths[index])
            same = index is not None and digest_of(content) == self.images.digests[index]
            return thumbnail(content, self.images.bit_depth, side) if same else None
        except UnreadableError:
            return None

    def start_round(self, sheet: Sheet) -> None:
        pool, skipped = self._pool(sheet), np.isin(self._files, list(sheet.skipped))
        examples = {label.name: file for file, label in sheet.labels.items()}

        def guess(index: int) -> Guess | None:
            name = pool.classes[pool.guesses[index]] if len(pool.labelled) else None
            return Guess(label=name, example=examples[name]) if name else None

        sheet.start_round(
            *({self._files[at]: guess(at) for at in part} for part in pool.next_round(self._order, skipped))
        )

    def state(self, sheet: Sheet) -> dict[str, Any]:
        if not sheet.journal.rounds:
            self.start_round(sheet)
        labels, skipped, rounds = sheet.labels, sheet.skipped, sheet.journal.rounds
        shown = [
            *(self._card(sheet, file, sheet.class_of(guess)) for file, guess in rounds[-1].picked.items()),
            *(self._card(sheet, file) | {"at_random": True} for file in rounds[-1].drawn),
        ]
        accuracy, drawn = running_accuracy(sheet.judged()), {file for each in rounds for file in each.drawn}
        elsewhere = [file for file in labels if file not in self._indices]
        return {
            "classes": [{"name": name, "labels": count} for name, count in sheet.classes.items()],
            "round": len(rounds),
            "cards": [each for each in shown if each["file"] in self._indices],
            "images": len(self.images),
            "labelled": len(labels) - len(elsewhere),
            "elsewhere": len(elsewhere),
            "lost": len(sheet.lost),
            "skipped": len(skipped - labels.keys()),
            "skipped_at_random": len((skipped & drawn) - labels.keys()),
            "accuracy": accuracy and asdict(accuracy),
        }

    def gallery(self, sheet: Sheet, name: str | None) -> list[dict[str, Any]]:
        """A class's images, or else the skipped ones. The newest come first."""
        labels = sheet.labels
        if name is None:
            files = sorted(sheet.skipped - labels.keys())
        else:
            files = [file for file, label in reversed(labels.items()) if label.name == name]
        return [self._card(sheet, file) for file in files if file in self._indices]

    def suspects(self, sheet: Sheet) -> list[dict[str, Any]]:
        pool = self._pool(sheet)
        return [
            self._card(sheet, self._files[index], pool.classes[guess]) for index, guess in pool.suspects()
        ]

    def counts(self, sheet: Sheet) -> list[Count]:
        return self._pool(sheet).counts()

    def _card(self, sheet: Sheet, file: str, suggestion: str | None = None) -> dict[str, Any]:
        label = sheet.labels.get(file)
        skipped = label is None and file in sheet.skipped
        return {"file": file, "label": label and label.name, "suggestion": suggestion, "skipped": skipped}

    def _pool(self, sheet: Sheet) -> Pool:
        known = {self._indices[file]: label for file, label in sheet.labels.items() if file in self._indices}
        present = {label.name for label in known.values()}
        classes = [name for name in sheet.classes if name in present]
        labels, at_random = np.full(len(self.images), NO_CLASS), np.zeros(len(self.images), bool)
        for index, label in known.items():
            labels[index], at_random[index] = classes.index(label.name), label.at_random
        return Pool(self._points, self.images.groups, classes, labels, at_random)

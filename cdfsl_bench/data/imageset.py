"""A labelled set of images, in an order that depends only on their content and labels."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cdfsl_bench.data.layouts.listing import SPLITS
from cdfsl_bench.data.signature import SIGNATURE_BYTES
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.data import Prompts


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A whole data set or a pool cut from it. Images are sorted by class name, then by digest.

    Every array has one entry for each image.
    """

    name: str
    layout: str
    # Covers the contents and labels of the whole set; a pool keeps its set's.
    fingerprint: str
    classes: tuple[str, ...]
    labels: np.ndarray  # int64, into `classes`
    digests: np.ndarray  # the content's hash, as hex text
    # int64. A patient's or lesion's images share a group, and so do copies of one photo.
    groups: np.ndarray
    splits: np.ndarray  # "train", "val", "test", or "" where the set has none
    paths: np.ndarray  # as shown to the user: relative to the set's folder or archive
    # Where the pixels come from; only `data.pixels` looks inside.
    origin: Any = None
    # What a reader of any result should know, such as that the copy is not the standard one.
    notes: tuple[str, ...] = ()
    # The benchmark set of which this is a whole, standard copy.
    standard: str | None = None
    # Whether the published protocol applies: it comes from a standard copy, or is whole splits of one.
    benchmark: bool = False
    # Whether a mirror image keeps its label.
    flips: bool = True
    # The bits that the set's 16-bit images really use; None where it has no such image.
    bit_depth: int | None = None
    # Stands in keys for whatever, beside the files' bytes, decides the pixels.
    decoding: str | None = None
    # What the user called it. `name` may instead be that of the benchmark set whose classes it has.
    given_name: str = ""
    # (images, SIGNATURE_BYTES) uint8, for `data.likeness`. Zeros, the default, match nothing.
    signatures: np.ndarray = field(default_factory=lambda: np.empty(0))
    # For each image, a tuple of every name that the layout and file names give its group, such as "patient:p3".
    # They do not depend on which split is opened. The images of a group share one tuple.
    group_names: np.ndarray = field(default_factory=lambda: np.empty(0))
    # What the user said of its groups: auto, apart or ignored.
    wanted_groups: str = "auto"
    # Whether its paths may link it to the groups of another set.
    paths_link: bool = True
    # How many more images its table lists with no label.
    unlabelled: int = 0
    # The paths of the images that were drawn at random, where its table has a column for that.
    drawn: frozenset[str] | None = None
    # For the classes of the whole set that have a name for a text tower.
    prompts: Prompts = field(default_factory=lambda: Prompts(names={}, templates=()))

    def __post_init__(self) -> None:
        if self.signatures.ndim != 2:
            object.__setattr__(self, "signatures", np.zeros((len(self), SIGNATURE_BYTES), np.uint8))
        if self.group_names.dtype != object:
            object.__setattr__(self, "group_names", np.fromiter([()] * len(self), object))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def own_name(self) -> str:
        """For messages."""
        return self.given_name or self.name

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def key(self) -> str:
        """Stands for the members, their labels and which of them belong together."""
        _, first, group = np.unique(self.groups, return_index=True, return_inverse=True)
        members = hashlib.sha256("".join(self.digests.tolist()).encode())
        members.update(np.stack([self.labels, first[group]]).astype("<i8").tobytes())
        return key_of(self.classes, members.hexdigest(), self.decoding)

    def among(self, others: Self) -> np.ndarray:
        """A mask of the images that the other set holds too, by content: the check for any leak."""
        return np.isin(self.digests, others.digests)

    def places_in(self, whole: Self) -> np.ndarray:
        """Each image's index in a set that holds them all."""
        order = np.argsort(whole.digests)
        return order[np.searchsorted(whole.digests, self.digests, sorter=order)]

    def split_notes(self) -> tuple[str, ...]:
        splits = [split for split in SPLITS if split in self.splits]
        return (
            (f"its splits ({', '.join(splits)}) are taken together; --split takes one",) if splits[1:] else ()
        )

    def as_said(self) -> Self:
        """For work without episodes. Where the user ignores its groups, only identical files stay together."""
        if self.wanted_groups != "ignored":
            return self
        groups, notes = np.unique(self.digests, return_inverse=True)[1], self.notes
        if len(np.unique(self.groups)) <= groups.max():
            notes += ("its groups are ignored; if they are real, any accuracy is too high",)
        return replace(self, groups=groups, group_names=np.empty(0), paths_link=False, notes=notes)

    def scaled_as(self, bit_depth: int | None) -> Self:
        """With its 16-bit images scaled as another set's are."""
        return replace(self, bit_depth=bit_depth, decoding=key_of(self.decoding, bit_depth))

    def subset(self, members: np.ndarray) -> Self:
        """The images that a mask or ascending indices pick. Classes left empty are dropped."""
        kept, labels = np.unique(self.labels[members], return_inverse=True)
        return replace(
            self,
            classes=tuple(self.classes[label] for label in kept),
            labels=labels,
            digests=self.digests[members],
            groups=self.groups[members],
            splits=self.splits[members],
            paths=self.paths[members],
            signatures=self.signatures[members],
            group_names=self.group_names[members],
        )

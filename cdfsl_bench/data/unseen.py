"""The part of a pool that a method has not seen. Every figure that is reported as held out is scored on it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.clues import possible_names
from cdfsl_bench.data.imageset import ImageSet
from cdfsl_bench.data.layouts.listing import Listed
from cdfsl_bench.data.likeness import has_copy
from cdfsl_bench.data.traces import follow_trace
from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.protocol import REPORT_POOLS
from cdfsl_bench.records.result import LEAKED, OTHER_DATA
from cdfsl_bench.records.seen import Members, Overlap, Seen, Use, hashed

# A pool that loses more than this share is no longer the benchmark's.
STANDARD_LOSS = 0.01


def seen_by(step: str, images: ImageSet, **details: Any) -> Seen:
    """The record of one step's use of these images. `details` are more fields of its `Use`."""
    members = members_of(images)
    facts = {"dataset": images.name, "images": len(images), "fingerprint": images.fingerprint}
    use = Use.checked({"by": step, "members": members.key, "place": _place(images)} | facts | details)
    return Seen((use,), {members.key: members})


def members_of(images: ImageSet) -> Members:
    names = sorted({name for names in images.group_names for name in names})
    return Members(hashed(images.digests.tolist()), images.signatures, hashed(names), hashed(images.classes))


class Matcher:
    """Finds what methods have seen in one whole set, and so in any pool that is cut from it.

    An image counts as seen if it, a copy of it, or any image of its group was met.
    """

    def __init__(self, images: ImageSet, workdir: Workdir) -> None:
        self.images, self._workdir = images, workdir
        # For each use: its members, and the numbers of the set's groups that it met.
        self._found: dict[Use, tuple[Members, np.ndarray]] = {}

    def mask(self, pool: ImageSet, seen: Seen) -> np.ndarray:
        """Which of the pool's images have been seen."""
        mask = np.zeros(len(pool), bool)
        for use in seen.uses:
            mask |= self._met(pool, seen, use)
        return mask

    def touching(self, pool: ImageSet, seen: Seen) -> Seen:
        """The uses that met any of the pool's images."""
        return Seen.of((use for use in seen.uses if self._met(pool, seen, use).any()), seen.members)

    def unseen(self, pool: ImageSet, seen: Seen) -> ImageSet:
        """The rest of the pool, with a note if anything is left out. A pool with no rest is refused."""
        mask = self.mask(pool, seen)
        if not mask.any():
            return pool
        if mask.all():
            raise self.refusal(pool, seen)
        note = f"left out {mask.sum():,} of {len(pool):,} images: {self.reason(pool, seen)}"
        standard = pool.standard if mask.mean() <= STANDARD_LOSS else None
        return replace(pool.subset(~mask), notes=(*pool.notes, note), standard=standard)

    def reason(self, pool: ImageSet, seen: Seen) -> str:
        steps = " and ".join(dict.fromkeys(map(_name, self.touching(pool, seen).uses)))
        return f"{steps} saw them, copies of them, or others of the same patient or group"

    def refusal(self, pool: ImageSet, seen: Seen) -> InputError:
        uses, way_out = self.touching(pool, seen).uses, "Give other images."
        if any(use.trace for use in uses):
            way_out += (
                " This method was stored without a list of what it saw, so all that it may have seen counts. "
                "Put its data back where it was, or run its sweep again."
            )
        elif not any(self._has_picture(pool, self._match(seen, use)[0]).any() for use in uses):
            way_out += " If these are other patients or groups under the same names, rename them."
        return InputError(
            f"none of the {len(pool):,} images of {pool.own_name} is left to score: {self.reason(pool, seen)}. "
            + way_out
        )

    def marks(self, pool: ImageSet, seen: Seen) -> dict[str, Any]:
        """The fields of an `Entry` that say what a method scored on this pool has seen."""
        uses = tuple(use.model_copy(update={"overlap": self._overlap(pool, seen, use)}) for use in seen.uses)
        # A search and its metric share their images.
        counts = {use.members: use.images or 0 for use in uses if use.overlap != "none" and use.labelled}
        marks: dict[str, Any] = {"seen": uses, "labels": sum(counts.values()) or None}
        chosen = [use for use in uses if use.rule and use.labelled]
        if any(use.overlap == "scored" for use in uses):
            return marks | {"selection": LEAKED}
        if here := [use for use in chosen if use.overlap == "target"]:
            rule = here[-1].rule
            return marks | {"selection": rule if rule in REPORT_POOLS else "held-out-images"}
        if not chosen:
            return marks
        # That rule sees no target, so it is true of any.
        if chosen[-1].rule == "source-validation" or chosen[-1].target == pool.fingerprint:
            return marks | {"selection": chosen[-1].rule}
        return marks | {"selection": OTHER_DATA, "tuned_on": _datasets(chosen)}

    def _overlap(self, pool: ImageSet, seen: Seen, use: Use) -> Overlap:
        if self._met(pool, seen, use).any():
            return "scored"
        members, groups = self._match(seen, use)
        # Holding classes out is a use of the target's labels. Training on a source's other classes is none.
        same_task = use.rule == "held-out-classes" or _shares_a_class(pool, members)
        # A stray picture or two in common does not make two sets one.
        mostly_here = np.isin(self.images.groups, groups).sum() > len(members.digests) / 2
        return "target" if same_task and (mostly_here or self._is_home_of(use)) else "none"

    def _met(self, pool: ImageSet, seen: Seen, use: Use) -> np.ndarray:
        return np.isin(pool.groups, self._match(seen, use)[1])

    def _match(self, seen: Seen, use: Use) -> tuple[Members, np.ndarray]:
        if use not in self._found:
            images = self.images
            members = (
                seen.members[use.members]
                if use.members
                else members_of(follow_trace(use, images, self._workdir))
            )
            # Within one set, copies are one group already.
            met = self._has_picture(images, members, copies=use.fingerprint != images.fingerprint)
            # Unrelated sets often number their patients alike.
            if met.any() or self._is_home_of(use) or _shares_a_class(images, members):
                met |= _has_group(images, members)
                if len(members.group_names) and images.paths_link and use.fingerprint != images.fingerprint:
                    met |= np.isin(self._possible_names, members.group_names).any(axis=0)
            self._found[use] = members, np.unique(images.groups[met])
        return self._found[use]

    @cached_property
    def _possible_names(self) -> np.ndarray:
        """(clues, images), hashed. One frame of a clip shows no group here, but the seen images may have."""
        images = self.images
        entries = [
            Listed(path, images.classes[label])
            for path, label in zip(images.paths, images.labels, strict=True)
        ]
        return np.array([hashed(names) for names in possible_names(entries)])

    def _has_picture(self, images: ImageSet, members: Members, copies: bool = True) -> np.ndarray:
        found = np.isin(hashed(images.digests.tolist()), members.digests)
        if copies and members.signatures.shape[1:] == images.signatures.shape[1:] and len(members.signatures):
            found |= has_copy(images.signatures, members.signatures)
        return found

    def _is_home_of(self, use: Use) -> bool:
        return use.fingerprint == self.images.fingerprint or (use.place or "") == _place(self.images)


def _has_group(images: ImageSet, members: Members) -> np.ndarray:
    owners = np.repeat(np.arange(len(images)), [len(names) for names in images.group_names])
    known = np.isin(hashed(name for names in images.group_names for name in names), members.group_names)
    return np.isin(np.arange(len(images)), owners[known])


def _shares_a_class(images: ImageSet, members: Members) -> bool:
    return bool(np.isin(hashed(images.classes), members.classes).any())


def _place(images: ImageSet) -> str:
    return key_of(str(images.origin.place) if images.origin else images.fingerprint)


def _name(use: Use) -> str:
    return f"the {use.by} on {use.dataset}"


def _datasets(uses: Iterable[Use]) -> str:
    return ", ".join(dict.fromkeys(use.dataset for use in uses))

"""Which clues mark true groups. The strongest is taken, and then any that joins its groups into larger ones."""

from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

import numpy as np

from cdfsl_bench.data.clues import Clue, Names, exported_photos, propose
from cdfsl_bench.data.layouts.listing import UNLABELLED, Listed
from cdfsl_bench.data.likeness import linked
from cdfsl_bench.data.lineup import Evidence, Lineups, are_things, least_z, passing, shuffled

# Clues are sought among this many names at most, of which each class may have this many at least.
_NAMES, _NAMES_OF_A_CLASS = 10_000, 2_500
# A group of so many times the usual size may be images that were named in another way. So many are looked at.
_ODD_SIZE, _ODD_SAMPLE = 3, 8


class Finding(NamedTuple):
    """A clue that passed the test, and what it grouped."""

    clue: str
    evidence: Evidence
    images: int
    groups: int
    example: str

    def __str__(self) -> str:
        return (
            f"{self.images:,} images, such as {self.example}, form {self.groups:,} group(s) by {self.clue}: "
            f"{self.evidence.share:.0%} of nearest neighbours share it, where chance gives "
            f"{self.evidence.chance:.0%} (z = {self.evidence.z:.0f})"
        )


def name_groups(entries: list[Listed], lineups: Lineups) -> tuple[list[tuple[str, ...]], list[Finding]]:
    """For each image, the names of its groups: those that are stated, and those that the pixels bear out."""
    everything = Names(entries)
    own = [
        (*entry.groups, f"photo:{entry.label}/{photo}") if photo else entry.groups
        for entry, photo in zip(entries, exported_photos(everything), strict=True)
    ]
    chosen, findings = _sample(entries), list[Finding]()
    sample = Names([entries[at] for at in chosen])
    untaken = _distinct_clues(sample)
    bar = least_z(len(untaken))
    while best := _strongest(untaken, sample, linked([own[at] for at in chosen]), lineups, bar):
        clue, evidence = best
        del untaken[clue]
        groups = _groups_by(clue, everything, linked(own), evidence, lineups)
        for name, members in groups.items():
            for at in members:
                own[at] += (name,)
        if paths := [entries[at].path for members in groups.values() for at in members]:
            findings.append(Finding(clue.title, evidence, len(paths), len(groups), min(paths)))
    return own, findings


def _sample(entries: list[Listed]) -> list[int]:
    """In a random order. Of a large set, it is much of some classes, so that groups keep several members."""
    by_class = defaultdict(list)
    for at in shuffled(len(entries)):
        by_class[entries[at].label].append(at)
    each = max(_NAMES // len(by_class), _NAMES_OF_A_CLASS)
    return [at for members in by_class.values() for at in members[:each]][:_NAMES]


def _values(clue: Clue, names: Names) -> list[str]:
    """A stated group overrules the path."""
    pairs = zip(clue.values(names), names.entries, strict=True)
    return [value if clue.is_column or not entry.groups else "" for value, entry in pairs]


def _distinct_clues(names: Names) -> dict[Clue, list[str]]:
    """One for each way to divide the classes: the one whose values say the most."""
    labels, found = [entry.label for entry in names.entries], dict[tuple[int, ...], tuple[Clue, list[str]]]()
    for clue in propose(names):
        values, first = _values(clue, names), dict[tuple[str, str], int]()
        division = tuple(
            first.setdefault(pair, at) if pair[1] else at
            for at, pair in enumerate(zip(labels, values, strict=True))
        )
        if len(set(labels)) < len(set(division)) < len(labels):
            rival, its_values = found.setdefault(division, (clue, values))
            is_longer = sum(map(len, values)) > sum(map(len, its_values))
            if is_longer and {clue.kind, rival.kind} <= {"source", "photo"}:
                found[division] = clue, values
    return dict(found.values())


def _strongest(
    clues: dict[Clue, list[str]], sample: Names, groups: np.ndarray, lineups: Lineups, bar: float
) -> tuple[Clue, Evidence] | None:
    """One image stands for each group that is known, so that a clue must show more than those do."""
    firsts = np.sort(np.unique(groups, return_index=True)[1]).tolist()
    paths, labels = [sample.entries[at].path for at in firsts], [sample.entries[at].label for at in firsts]
    passed = []
    for clue, values in clues.items():
        values = _keeping_whole(groups, values)
        values = [values[at] for at in firsts]
        evidence = lineups.test(paths, labels, values)
        # Without labels, a clue may name the classes. A count's tens may only mark images that are close in time.
        unlabelled = labels[0] == UNLABELLED
        is_doubtful = unlabelled or clue.kind == "number" or _one_in_a_class(labels, values)
        if (strong := passing(evidence, bar)) and (
            are_things(evidence, may_be_classes=unlabelled) or not is_doubtful
        ):
            strength = sum(each.z for each in evidence if not each.is_style), sum(each.z for each in evidence)
            passed.append((strength, clue, max(strong, key=lambda each: each.z)))
    return max(passed, key=lambda each: each[0])[1:] if passed else None


def _one_in_a_class(labels: list[str], values: list[str]) -> bool:
    """Whether no class has two groups. A lone one may be no more than one laboratory's photos."""
    sizes = Counter(zip(labels, values, strict=True))
    classes = [label for (label, value), size in sizes.items() if value and size > 1]
    return len(set(classes)) == len(classes)


def _keeping_whole(groups: np.ndarray, values: list[str]) -> list[str]:
    """Without the values that cut across a known group, as the marks of its versions do."""
    numbers = groups.tolist()
    kinds = Counter(group for group, _ in set(zip(numbers, values, strict=True)))
    return [value if kinds[group] == 1 else "" for group, value in zip(numbers, values, strict=True)]


def _groups_by(
    clue: Clue, names: Names, known: np.ndarray, evidence: Evidence, lineups: Lineups
) -> dict[str, list[int]]:
    entries, values, members = names.entries, _keeping_whole(known, _values(clue, names)), defaultdict(list)
    for at in shuffled(len(entries)):
        if values[at]:
            members[clue.name(entries[at].label, values[at])].append(at)
    groups = {name: each for name, each in members.items() if len(each) > 1}
    if clue.is_column or not groups:
        return groups
    sizes, usual = Counter(entry.label for entry in entries), median(map(len, groups.values()))
    # On weak evidence, a true group would often fail.
    odd = [
        name
        for name, each in groups.items()
        if len(each) == sizes[entries[each[0]].label]
        or (evidence.is_strong and len(each) > _ODD_SIZE * usual)
    ]
    samples = [[entries[at].path for at in groups[name][:_ODD_SAMPLE]] for name in odd]
    for name, holds in zip(odd, lineups.hold_together(samples, evidence), strict=True):
        if not holds:
            del groups[name]
    return groups

"""The test of a clue to the groups: is an image's nearest neighbour in its class one that shares the clue?

It looks at a few hundred images, however large the set is.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from cdfsl_bench.cache import Cache
from cdfsl_bench.data.decode import decode
from cdfsl_bench.data.files import Reader, Tree, UnreadableError
from cdfsl_bench.data.looks import DESCRIPTIONS, GREY_LAYOUT, describe, thumbnail
from cdfsl_bench.data.signature import DECODED_SIDE
from cdfsl_bench.data.threads import in_threads
from cdfsl_bench.records.base import key_of

TIMES_CHANCE, LEAST_SHARE, LEAST_Z = 2.5, 0.25, 3
# With two groups in a class, nothing reaches so many times chance. This share and part of the distance will do.
STRONG_SHARE, STRONG_DISTANCE = 0.8, 0.8
# Images that share a clue are plainly one thing at this share of neighbours, and this part of others' distance.
PLAIN_SHARE, PLAIN_DISTANCE = 0.9, 0.7
SAME_LAYOUT, NEARLY_SAME = 0.8, 0.25
# More values than this that keep their look across classes may well be patients with several diagnoses.
MOST_STYLES = 12

_VERSION = 1
_IMAGES, _IMAGES_OF_A_CLASS, _IMAGES_OF_A_GROUP = 240, (30, 80), 3


class Evidence(NamedTuple):
    """By one description of the pictures."""

    description: int
    # The share of nearest neighbours that have the image's own value, and the share that chance gives.
    share: float
    chance: float
    z: float
    # The mean distance between images of a class with one value, and with different ones.
    within: float
    between: float
    # Whether a value has its look in other classes too, as `rotated` has black corners.
    is_style: bool

    @property
    def is_strong(self) -> bool:
        return self.share >= STRONG_SHARE and self.within <= STRONG_DISTANCE * self.between

    @property
    def is_plain(self) -> bool:
        return self.share >= PLAIN_SHARE and self.within <= PLAIN_DISTANCE * self.between


def passing(evidence: list[Evidence], bar: float) -> list[Evidence]:
    return [
        each
        for each in evidence
        if each.z >= bar and not (each.is_style and each.chance > 1 / MOST_STYLES)
        if each.share >= max(TIMES_CHANCE * each.chance, LEAST_SHARE) or each.is_strong
    ]


def are_things(evidence: list[Evidence], *, may_be_classes: bool = False) -> bool:
    """Whether each value is one photo, clip or lesion. Kinds of thing look alike too, but hardly in their layout."""
    plain = [each for each in evidence if each.is_plain and each.z >= least_z(1)]
    same_layout = plain and evidence[GREY_LAYOUT].within <= SAME_LAYOUT * evidence[GREY_LAYOUT].between
    # A few classes may each have one colour.
    plain = [each for each in plain if not (may_be_classes and each.chance > 1 / MOST_STYLES)]
    return bool(same_layout) or any(each.within <= NEARLY_SAME * each.between for each in plain)


def least_z(clues: int) -> float:
    """So that all the tests of so many clues together are as hard to pass by luck as one."""
    return -NormalDist().inv_cdf(NormalDist().cdf(-LEAST_Z) / (DESCRIPTIONS * max(clues, 1)))


def shuffled(count: int) -> list[int]:
    # A bit generator's raw stream is the one that NumPy promises never to change.
    return np.random.PCG64(0).random_raw(count).argsort().tolist()


class Lineups:
    """Looks at the images of one tree, and remembers each verdict for as long as its files are unchanged."""

    def __init__(self, tree: Tree, cache: Cache) -> None:
        self._tree, self._cache = tree, cache
        self._thumbnails: dict[str, np.ndarray | None] = {}

    def test(self, paths: Sequence[str], labels: Sequence[str], values: Sequence[str]) -> list[Evidence]:
        """The images come in a random order. There is no evidence if the values divide no class into groups."""
        lineup = [(paths[at], labels[at], values[at] or paths[at]) for at in _line_up(labels, values)]
        if not lineup:
            return []
        paths = [path for path, _, _ in lineup]
        return [Evidence(*each) for each in self._remembered(paths, lineup, lambda: self._weigh(lineup))]

    def hold_together(self, groups: list[list[str]], evidence: Evidence) -> list[bool]:
        """Whether each is more like the groups behind that evidence than like a whole class."""

        def holds(paths: list[str]) -> bool:
            readable = self._look_at(paths)
            if len(readable) < 2:
                return True
            mean = self._distances(readable)[evidence.description].sum() / (
                len(readable) ** 2 - len(readable)
            )
            return bool(mean < (evidence.within + evidence.between) / 2)

        paths = [path for group in groups for path in group]
        return self._remembered(paths, [groups, evidence], lambda: list(map(holds, groups))) if groups else []

    def _remembered(self, paths: list[str], question: object, answer: Callable[[], object]) -> Any:
        key = key_of(_VERSION, str(self._tree.path), question, list(map(self._tree.stamp, paths)))
        saved = self._cache.fetch(
            "indexes", f"{key}.json", lambda path: path.write_text(json.dumps(answer()))
        )
        return json.loads(saved.read_bytes())

    def _weigh(self, lineup: list[tuple[str, str, str]]) -> list[Evidence]:
        from scipy.special import bdtrc

        readable = set(self._look_at([path for path, _, _ in lineup]))
        paths, labels, values = ([each[at] for each in lineup if each[0] in readable] for at in range(3))
        same_class, same_value = _equal(labels), _equal(values)
        classmates = same_class & ~np.eye(len(paths), dtype=bool)
        mates, others, namesakes = classmates & same_value, classmates & ~same_value, ~same_class & same_value
        asked = np.flatnonzero(mates.any(axis=1) & others.any(axis=1))
        if not len(asked):
            return []
        chance = float(np.mean(mates[asked].sum(axis=1) / classmates[asked].sum(axis=1)))
        found = []
        for description, distances in enumerate(self._distances(paths)):
            nearest = np.where(classmates, distances, np.inf)[asked].argmin(axis=1)
            # Two images that are each other's neighbour are one piece of evidence.
            pairs = np.unique(np.sort([asked, nearest], axis=0), axis=1)
            by_luck = bdtrc(mates[*pairs].sum() - 1, pairs.shape[1], chance)
            z = -NormalDist().inv_cdf(np.clip(by_luck, 1e-300, 0.5))
            within, between = (float(distances[each].mean()) for each in (mates, others))
            elsewhere = distances[~same_class & ~same_value].mean() if namesakes.any() else 0
            is_style = bool(
                elsewhere and distances[namesakes].mean() * between < elsewhere * (within + between) / 2
            )
            share = float(mates[asked, nearest].mean())
            found.append(Evidence(description, share, chance, z, within, between, is_style))
        return found

    def _distances(self, paths: list[str]) -> list[np.ndarray]:
        from scipy.spatial.distance import cdist

        return [cdist(each, each) for each in describe(np.array([self._thumbnails[path] for path in paths]))]

    def _look_at(self, paths: Sequence[str]) -> list[str]:
        """Those that can be read. The others are reported with the set's damaged files."""
        new = [path for path in dict.fromkeys(paths) if path not in self._thumbnails]
        self._thumbnails |= {new[at]: each for at, each in in_threads(_thumbnail, self._tree.readers(new))}
        return [path for path in paths if self._thumbnails[path] is not None]


def _line_up(labels: Sequence[str], values: Sequence[str]) -> list[int]:
    """A few images from each of some groups, in some classes."""
    classes: dict[str, dict[str | int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at, (label, value) in enumerate(zip(labels, values, strict=True)):
        classes[label][value or at].append(at)
    divided = [
        list(each.values()) for each in classes.values() if 1 < len(each) < sum(map(len, each.values()))
    ]
    room, chosen = int(np.clip(_IMAGES // max(len(divided), 1), *_IMAGES_OF_A_CLASS)), list[int]()
    for groups in divided:
        if len(chosen) < _IMAGES:
            taken = sorted(groups, key=lambda group: len(group) == 1)[: room // _IMAGES_OF_A_GROUP]
            chosen += [at for group in taken for at in group[: room // len(taken)]]
    return sorted(chosen)


def _equal(values: list[str]) -> np.ndarray:
    numbers = np.unique(values, return_inverse=True)[1]
    return numbers[:, None] == numbers


def _thumbnail(file: tuple[int, Reader]) -> tuple[int, np.ndarray | None]:
    at, read = file
    try:
        return at, thumbnail(decode(read(), None, DECODED_SIDE))
    except UnreadableError:
        return at, None

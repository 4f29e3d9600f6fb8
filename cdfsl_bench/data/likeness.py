"""Which signatures belong to copies of one picture, under any flip or quarter turn.

No pass compares all pairs. Each of some rounds sorts the signatures by another 32 of their signs, and compares
only neighbours. Copies share most signs, so in some round they lie side by side.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cdfsl_bench.data.signature import FREQUENCIES, SIGNATURE_BYTES

# The correlation of two copies' signatures.
ALIKE = 0.8
# Plain shapes, such as digits, can each be alike the next until all are joined. So in a group of more than
# this many different signatures, only those stay joined that are nearly the same.
LARGEST_LOOSE_GROUP = 40
NEARLY_SAME = 0.95

_ROUNDS = 48
_NEIGHBOURS = 4
_KEY_BITS = 32
# Of 256 signs. Unrelated pictures differ in half, and only pairs within this are worth a correlation.
_MOST_SIGNS_APART = 72

_BITS = FREQUENCIES**2
_ROWS, _COLUMNS = np.indices((FREQUENCIES, FREQUENCIES)).reshape(2, -1)
# A flip negates the odd frequencies along its axis. With transposing, that gives all eight orientations.
_NEGATED = np.array([_ROWS * 0, _ROWS, _COLUMNS, _ROWS + _COLUMNS]) % 2 == 1
_TRANSPOSED = _COLUMNS * FREQUENCIES + _ROWS


class _Sorted(NamedTuple):
    """One round's order of some signatures, each in the orientation that gives it the lowest key."""

    members: np.ndarray  # (signatures,) indices
    keys: np.ndarray  # (signatures,) uint32, ascending
    signs: np.ndarray  # (signatures, 4) uint64
    strong: np.ndarray  # (signatures, 4) uint64


def has_copy(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the signatures that have a copy among the others. Both: (images, SIGNATURE_BYTES) uint8"""
    found = np.zeros(len(signatures), bool)
    known = np.flatnonzero(signatures.any(axis=1))
    others = _distinct(others[others.any(axis=1)])[0]
    if not len(known) or not len(others):
        return found
    for own, other in zip(_rounds(signatures[known]), _rounds(others), strict=True):
        places = np.searchsorted(other.keys, own.keys)
        for step in range(-_NEIGHBOURS, _NEIGHBOURS):
            beside = np.clip(places + step, 0, len(others) - 1)
            near = _near(own.signs, other.signs[beside])
            alike = near[_correlation(own, near, other, beside[near]) >= ALIKE]
            found[known[own.members[alike]]] = True
    return found


def join_copies(signatures: np.ndarray) -> np.ndarray:
    """A number for each image, which it shares with its copies. signatures: (images, SIGNATURE_BYTES) uint8"""
    known = signatures.any(axis=1)
    numbers = np.arange(len(signatures))
    if np.count_nonzero(known) < 2:
        return numbers
    distinct, places = _distinct(signatures[known])
    loose = tight = np.arange(len(distinct))
    for order in _rounds(distinct):
        pairs, correlations = _neighbours(order)
        loose = merged(loose, pairs[:, correlations >= ALIKE])
        tight = merged(tight, pairs[:, correlations >= NEARLY_SAME])
    chained = np.bincount(loose)[loose] > LARGEST_LOOSE_GROUP
    numbers[known] = len(signatures) + np.where(chained, len(distinct) + tight, loose)[places]
    return np.unique(numbers, return_inverse=True)[1]


def merged(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups, with those of each pair of members made one. pairs: (2, pairs) indices

    Groups that are numbered from 0 in the order of their first members stay so.
    """
    ends = groups[pairs]
    ends = ends[:, ends[0] != ends[1]]
    if not ends.size:
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(groups), len(groups)))
    return connected_components(graph, directed=False)[1].astype(np.int64)[groups]


def linked(names: list[tuple[str, ...]]) -> np.ndarray:
    """A number for each image, which it shares with all that have any of its names."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(name, at), at) for at, each in enumerate(names) for name in each]
    return merged(np.arange(len(names)), np.array(pairs, np.int64).reshape(-1, 2).T)


def _distinct(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different signatures, sorted, and the place of each given one among them."""
    rows = np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}")[:, 0]
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return signatures[first], places


def _rounds(signatures: np.ndarray) -> Iterator[_Sorted]:
    count = len(signatures)
    signs, strong = (_both_ways(plane) for plane in np.split(signatures, 2, axis=1))
    by_frequency = np.unpackbits(np.ascontiguousarray(signatures[:, : _BITS // 8].T), axis=0)
    flips = np.packbits(_NEGATED, axis=1).view(np.uint64)
    # A bit generator's raw stream is the one that NumPy promises never to change.
    for chosen in np.random.PCG64(0).random_raw((_ROUNDS, _BITS)).argsort(axis=1)[:, :_KEY_BITS]:
        key_flips = _key(_NEGATED.T, chosen)[:, None]
        oriented = np.concatenate(
            [_key(by_frequency, each) ^ key_flips for each in (chosen, _TRANSPOSED[chosen])]
        )
        keys = oriented.min(axis=0)
        members = keys.argsort(kind="stable")
        transposed, flip = np.divmod(oriented.argmin(axis=0)[members], len(flips))
        rows = transposed * count + members
        yield _Sorted(
            members,
            keys[members],
            signs.take(rows, axis=0) ^ flips.take(flip, axis=0),
            strong.take(rows, axis=0),
        )


def _both_ways(plane: np.ndarray) -> np.ndarray:
    """A plane of every signature, and then the same transposed: (2 * signatures, 4) uint64"""
    transposed = np.packbits(np.unpackbits(plane, axis=1).take(_TRANSPOSED, axis=1), axis=1)
    return np.concatenate([plane, transposed]).view(np.uint64)


def _key(bits: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The bits at these frequencies as one number. bits: (frequencies, signatures)"""
    keys = np.zeros(bits.shape[1], np.uint32)
    for frequency in frequencies:
        keys <<= 1
        keys |= bits[frequency]
    return keys


def _neighbours(order: _Sorted) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of neighbours that may be copies, (2, pairs), and the correlation of each."""
    pairs = []
    for step in range(1, _NEIGHBOURS + 1):
        near = _near(order.signs[:-step], order.signs[step:])
        pairs.append(np.stack([near, near + step]))
    places = np.concatenate(pairs, axis=1)
    return order.members[places], _correlation(order, places[0], order, places[1])


def _near(signs: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.flatnonzero(_ones(signs ^ others) <= _MOST_SIGNS_APART)


def _correlation(own: _Sorted, places: np.ndarray, other: _Sorted, other_places: np.ndarray) -> np.ndarray:
    """Of pairs of signatures, read as vectors of 1 and -1 in which a strong frequency counts three times."""
    opposed = own.signs.take(places, axis=0) ^ other.signs.take(other_places, axis=0)
    strong, other_strong = own.strong.take(places, axis=0), other.strong.take(other_places, axis=0)
    one, both = strong ^ other_strong, strong & other_strong
    # The size of a product is 1, or 3 where one frequency is strong, or 9 where both are.
    sizes = _BITS + 2 * _ones(one) + 8 * _ones(both)
    negative = _ones(opposed) + 2 * _ones(opposed & one) + 8 * _ones(opposed & both)
    return (sizes - 2 * negative) / np.sqrt(
        (_BITS + 8.0 * _ones(strong)) * (_BITS + 8.0 * _ones(other_strong))
    )


def _ones(words: np.ndarray) -> np.ndarray:
    """The set bits in each row of (rows, 4) uint64. `sum` is slow along so short an axis."""
    first, second, third, fourth = np.bitwise_count(words).T
    return first.astype(np.int16) + second + third + fourth

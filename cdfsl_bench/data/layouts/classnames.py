"""Labels that are no class: marks for none, several in one, and second spellings. Every layout's pass through here."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from cdfsl_bench.data.layouts.listing import Listed, Listing, without_repeats
from cdfsl_bench.data.layouts.table import several_labels
from cdfsl_bench.records.errors import InputError

_NO_LABEL = re.compile(
    r"[\W_]*((un|not?.?|to.?(be.?)?)(label|annotat|classif|categori[sz]|assign|sort)(s|l?ed|ied|e|y)?|no.?class"
    r"|unknown|undefined|tbd|todo|nan|null|n/a)(.?(images?|data|photos))?[\W_]*|\?+|-+|",
    re.IGNORECASE,
)
# As Python and NumPy print a list.
_LIST, _LIST_JOINS = re.compile(r"[\[({](.*)[\])}]"), re.compile(r"[,;]|['\"]\s+['\"]|(?<=\d)\s+")
# These join labels, and hardly ever stand in a name.
_SURE_JOINS = re.compile(r"[|;]")
_OTHER_JOINS, _SPACES = re.compile(r"[,+&/:]|\band\b"), re.compile(r"[\s,]")


def listing_of(layout: str, placed: Iterable[tuple[str, Listed]]) -> Listing:
    """Each entry comes with its place, for messages."""
    placed = list(placed)
    marks = marks_among({entry.label for _, entry in placed})
    unlabelled = [(place, entry) for place, entry in placed if entry.label in marks]
    placed = [(place, entry) for place, entry in placed if entry.label not in marks]
    first_places = {entry.label: place for place, entry in reversed(placed)}
    splits = defaultdict(set)
    for _, entry in placed:
        splits[entry.label].add(entry.split)
    _refuse_two_spellings(first_places, splits)
    _refuse_joined(first_places, are_typed=layout not in ("class folders", "pattern"))
    listing = Listing(layout, without_repeats(placed), unlabelled=tuple(entry for _, entry in unlabelled))
    if not unlabelled:
        return listing
    place, example = unlabelled[0]
    mark = f' ("{example.label}" marks none)' if example.label else ""
    return listing.noting(f"left out {len(unlabelled):,} image(s) without a label, as at {place}{mark}")


def marks_among(labels: set[str]) -> set[str]:
    """Those that say that an image has no label."""
    marks = set(filter(_NO_LABEL.fullmatch, labels))
    negative = {label for label in labels if re.fullmatch(r"-\d+", label)}
    # -1 is a class beside 1 alone, and on a scale that goes lower.
    if (
        len(negative) == 1
        and negative <= {"-1", "-99", "-100", "-999"}
        and labels - marks - negative not in ({"1"}, {"+1"})
    ):
        marks |= negative
    return marks


def _refuse_two_spellings(first_places: dict[str, str], splits: dict[str, set[str]]) -> None:
    """`Cat` and `cat` are most likely one class. `A` and `a` are letters, and stay two."""
    spellings: dict[str, str] = {}
    pairs = [(label, spellings.setdefault(_folded(label), label)) for label in first_places]
    for folded, label in spellings.items():
        # `cats` in one split and `cat` in another.
        plural = spellings.get(f"{folded}s")
        if plural and len(folded) > 2 and splits[label].isdisjoint(splits[plural]):
            pairs.append((label, plural))
    for label, other in pairs:
        if other != label:
            raise InputError(
                f'the labels "{label}" ({first_places[label]}) and "{other}" ({first_places[other]}) are spelled '
                "almost alike. Spell a class one way, or give two classes names that differ more."
            )


def _folded(label: str) -> str:
    text = unicodedata.normalize("NFKC", label).replace(" ", "").removesuffix(".")
    if text.isdecimal():
        return text.lstrip("0")
    # Between two digits, a mark may tell a range from a number.
    text = re.sub(r"(?<=[^\W\d_])[_-]+(?=\w)|(?<=\d)[_-]+(?=[^\W\d_])", "", text)
    return text.casefold() if len(text) > 1 else text


def _refuse_joined(first_places: dict[str, str], are_typed: bool) -> None:
    tags = _tags(first_places.keys()) if are_typed else {}
    for label, parts in (_joined(first_places.keys()) | tags).items():
        error = several_labels(first_places[label], parts)
        raise InputError(f'{error} If "{label}" is one class, join its words with underscores.')


def _joined(labels: Collection[str]) -> dict[str, list[str]]:
    """The labels that are several, each with its parts."""
    lists = {label: _parts(_LIST_JOINS, inside[1]) for label in labels if (inside := _LIST.fullmatch(label))}
    joined = {label: parts for label, parts in lists.items() if len(parts) > 1}
    split = {label: _parts(_SURE_JOINS, label) for label in labels}
    uses = Counter(part for parts in split.values() for part in set(parts))
    for label, parts in split.items():
        if len(parts) > 1 and any(uses[part] > 1 for part in parts):
            joined.setdefault(label, parts)
    return _joined_by(_OTHER_JOINS, labels) | joined


def _tags(labels: Collection[str]) -> dict[str, list[str]]:
    """`ski mask` may be a class beside `ski` and `mask`. Tags are joined by spaces often, and each with several."""
    joined = _joined_by(_SPACES, labels)
    uses = Counter(part for parts in joined.values() for part in parts)
    return joined if 4 * len(joined) >= len(labels) and max(uses.values(), default=0) > 1 else {}


def _joined_by(joins: re.Pattern[str], labels: Collection[str]) -> dict[str, list[str]]:
    split = {label: _parts(joins, label) for label in labels}
    return {label: parts for label, parts in split.items() if len(parts) > 1 and _are_labels(parts, split)}


def _are_labels(parts: list[str], split: dict[str, list[str]]) -> bool:
    """Each is a class by itself; or they are tags, of which another class has all but one."""
    if all(part in split for part in parts):
        return True
    if len(parts) < 3 or not any(" ".join(parts[:at] + parts[at + 1 :]) in split for at in range(len(parts))):
        return False
    return len({part for each in split.values() for part in each}) < len(split)


def _parts(joins: re.Pattern[str], text: str) -> list[str]:
    return [part for each in joins.split(text) if (part := each.strip(" '\""))]

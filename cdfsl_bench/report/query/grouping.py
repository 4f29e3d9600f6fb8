"""Which stored entries make one cell of a table, and what its row is called."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import ACCESSES, Access, Entry, Scores
from cdfsl_bench.report.query.entries import StoredEntry
from cdfsl_bench.report.table.labels import method_facts, tell_apart
from cdfsl_bench.report.table.table import Kind, Row
from cdfsl_bench.stats.seeds import Replicates
from cdfsl_bench.store.sweeps import EVALUATE

KEY_DIGITS = 12


@dataclass(frozen=True, eq=False)
class EntryGroup:
    """A cell before its scores are read."""

    row: Row
    # One for each training seed. The first one speaks for the cell.
    members: list[StoredEntry]
    # Everything that picks the row in `--against` and `--methods`.
    addresses: frozenset[str]
    origins: tuple[str, ...]

    @property
    def first(self) -> StoredEntry:
        return self.members[0]

    @property
    def entry(self) -> Entry:
        return self.first.entry

    def replicates(self, details: Mapping[str, tuple[Scores, Any]]) -> Replicates:
        return Replicates({each.seed: details[each.result_key][0] for each in self.members})


def named_slots(stored: Iterable[StoredEntry]) -> list[EntryGroup]:
    """A slot for each name that a sweep gives, however many names one result has."""
    groups: dict[tuple[str, ...], list[StoredEntry]] = defaultdict(list)
    for each in stored:
        groups[each.origin, *_identity(each), each.entry.dataset, each.episodes_key].append(each)
    return _slots(list(groups.values()), qualified=False)


def distinct_slots(stored: Iterable[StoredEntry]) -> list[EntryGroup]:
    """A slot for each method, with all of its training seeds, however many sweeps have named it."""
    groups: dict[tuple[str, str], list[StoredEntry]] = defaultdict(list)
    for each in stored:
        groups[each.episodes_key, each.recipe].append(each)
    return _slots(list(map(_home_first, groups.values())), qualified=True)


def joined_slots(stored: Iterable[StoredEntry]) -> list[EntryGroup]:
    """Several sweeps' slots. Namesakes are one row where they are one method, or one rule's winners."""
    rows: dict[tuple[str, ...], dict[tuple[str, str], list[StoredEntry]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for each in stored:
        rows[each.origin, *_identity(each)][each.entry.dataset, each.episodes_key].append(each)
    joined: dict[tuple[str, ...], dict[tuple[str, str], list[StoredEntry]]] = {}
    for row, cells in rows.items():
        home = next((each for each in joined if each[1:] == row[1:] and _one_row(joined[each], cells)), row)
        for place, group in cells.items():
            joined.setdefault(home, {}).setdefault(place, []).extend(group)
    groups = [(home[0], group) for home, cells in joined.items() for group in cells.values()]
    # The first of a group names its row, so it stands under the sweep that the row first came from.
    slots = _slots([[group[0]._replace(origin=home), *group] for home, group in groups], qualified=True)
    return [
        replace(slot, origins=tuple(dict.fromkeys(each.origin for each in group)))
        for slot, (_, group) in zip(slots, groups, strict=True)
    ]


def _one_row(ours: Mapping[Any, list[StoredEntry]], theirs: Mapping[Any, list[StoredEntry]]) -> bool:
    def nature(cells: Mapping[Any, list[StoredEntry]]) -> tuple[object, ...]:
        first = next(iter(cells.values()))[0]
        if first.entry.selection or first.method.metric:
            return first.entry.selection, first.method.backbone.key, _kind(first.method)
        return (first.recipe,)

    shared = ours.keys() & theirs.keys()
    return nature(ours) == nature(theirs) and all(ours[at][0].recipe == theirs[at][0].recipe for at in shared)


def _home_first(group: list[StoredEntry]) -> list[StoredEntry]:
    """A method that any entry reached with less information needs no more, as a winner that equals a baseline."""

    def order(stored: StoredEntry) -> tuple[int, bool, bool, int]:
        entry = stored.entry
        return ACCESSES.index(entry.access), bool(entry.selection), bool(_identity(stored)[1]), stored.id

    return sorted(group, key=order)


def _identity(stored: StoredEntry) -> tuple[str, str]:
    """A name, and a method's key where the name says too little: under `evaluate`, or once it has moved on."""
    if not stored.current:
        return f"earlier {stored.entry.name}", stored.recipe
    return stored.entry.name, stored.method_key if stored.origin.startswith(f"{EVALUATE}@") else ""


def _slots(groups: list[list[StoredEntry]], qualified: bool) -> list[EntryGroup]:
    def address(stored: StoredEntry) -> str:
        name, key = _identity(stored)
        return f"{stored.origin}:" * qualified + (key[:KEY_DIGITS] or name)

    rows = {(group[0].origin, *_identity(group[0])): group[0].method for group in groups}
    labels = tell_apart(
        {
            row: (row[1], row[0], method_facts(method) if row[2] else (), row[2])
            for row, method in rows.items()
        }
    )
    labels = tell_apart({row: (label, None, [row[0]], row[2]) for row, label in labels.items()})
    accesses = _row_accesses(groups)
    slots = []
    for group in groups:
        home = group[0]
        name, key = _identity(home)
        row = Row(
            name, labels[home.origin, name, key], address(home), _kind(home.method), accesses[_row_of(home)]
        )
        members: dict[str, StoredEntry] = {}
        for each in group:
            members.setdefault(each.result_key, each)
        addresses = frozenset({row.label, *map(address, group), *(_identity(each)[0] for each in group)})
        origins = tuple(dict.fromkeys(each.origin for each in group))
        slots.append(EntryGroup(row, list(members.values()), addresses, origins))
    return slots


def _kind(method: Method) -> Kind:
    if method.finetune:
        return "fine-tuned"
    return "transductive" if method.transductive else "inductive"


def _row_accesses(groups: list[list[StoredEntry]]) -> dict[tuple[str, ...], Access]:
    """A sweep's row stands under one heading, that of the cell that saw the most."""
    found: dict[tuple[str, ...], list[Access]] = defaultdict(list)
    for group in groups:
        found[_row_of(group[0])].append(group[0].entry.access)
    return {row: max(accesses, key=ACCESSES.index) for row, accesses in found.items()}


def _row_of(stored: StoredEntry) -> tuple[str, ...]:
    """Under `evaluate`, one method's results have nothing else in common, so each keeps its own mark."""
    name, key = _identity(stored)
    return stored.origin, name, key, stored.entry.access if key else ""

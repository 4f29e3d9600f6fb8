"""Which stored entries make one cell of a table, and what its row is called."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import ACCESSES, UNNAMED, Access, Entry, Scores
from cdfsl_bench.report.query.entries import StoredEntry, recipe_of
from cdfsl_bench.report.table.labels import method_facts, own_facts, prompt_facts, tell_apart
from cdfsl_bench.report.table.table import Kind, Row
from cdfsl_bench.stats.seeds import Replicates
from cdfsl_bench.store.sweeps import EVALUATE

KEY_DIGITS = 12
# A data set or a method, and the key of some episodes.
Place = tuple[str, str]
Cells = dict[Place, list[StoredEntry]]


class RowIdentity(NamedTuple):
    """The one thing that tells a row from every other, in any table."""

    # The run, as name@number.
    origin: str
    name: str
    # A method's key where the name says too little: under `evaluate`, or once the name has moved on.
    method: str

    def key(self, merge: "Merge") -> str:
        """For an address. Within one sweep it needs no run."""
        own = self.method[:KEY_DIGITS] or self.name
        return own if merge is Merge.NOTHING else f"{self.origin}:{own}"


@dataclass(frozen=True, eq=False)
class EntryGroup:
    """The entries of one cell, before their scores are read."""

    row: Row
    # One for each training seed. The first one speaks for the cell.
    members: list[StoredEntry]
    # Everything that picks the row in `--against` and `--methods`.
    addresses: frozenset[str]
    origins: tuple[str, ...]
    # The other names that sweeps have given this very method.
    aliases: tuple[str, ...]

    @property
    def first(self) -> StoredEntry:
        return self.members[0]

    @property
    def entry(self) -> Entry:
        return self.first.entry

    def replicates(self, details: Mapping[str, tuple[Scores, Any]]) -> Replicates:
        return Replicates({each.seed: details[each.result_key][0] for each in self.members})


class Merge(Enum):
    """Which of several sweeps' rows are one."""

    # Each name that a sweep gives is a row, however many names one result has.
    NOTHING = auto()
    # Rows of one name, where they are one method, or one rule's winners.
    NAMESAKES = auto()
    # Every method is one row, with all of its training seeds, however it was named.
    METHODS = auto()


def group_entries(stored: Iterable[StoredEntry], merge: Merge) -> list[EntryGroup]:
    """Each group's first entry names its row, which `identify` tells from all others."""
    if merge is Merge.METHODS:
        by_method: dict[Place, list[StoredEntry]] = defaultdict(list)
        for each in stored:
            by_method[each.with_prompts(each.recipe), each.episodes_key].append(each)
        groups = list(map(_home_first, by_method.values()))
        return _name_rows([(identify(group[0]), group) for group in groups], merge)
    rows: dict[RowIdentity, Cells] = defaultdict(lambda: defaultdict(list))
    cells: dict[tuple[RowIdentity, Place], None] = {}
    for each in stored:
        place = each.entry.dataset, each.episodes_key
        rows[identify(each)][place].append(each)
        cells[identify(each), place] = None
    if merge is Merge.NOTHING:
        return _name_rows([(row, rows[row][place]) for row, place in cells], merge)
    joined: dict[RowIdentity, Cells] = {}
    for row, own in rows.items():
        namesakes = (each for each in joined if (each.name, each.method) == (row.name, row.method))
        home = next((each for each in namesakes if _one_row(joined[each], own)), row)
        for place, group in own.items():
            joined.setdefault(home, {}).setdefault(place, []).extend(group)
    return _name_rows([(row, group) for row, own in joined.items() for group in own.values()], merge)


def _one_row(ours: Mapping[Any, list[StoredEntry]], theirs: Mapping[Any, list[StoredEntry]]) -> bool:
    def nature(cells: Mapping[Any, list[StoredEntry]]) -> tuple[object, ...]:
        first = next(iter(cells.values()))[0]
        entry, method = first.entry, first.method
        if method.metric and not entry.searched:
            # Each target has a metric of its own.
            return entry.selection, method.metric.labelled, recipe_of(method.replace(metric=None))
        if entry.selection:
            return entry.selection, method.backbone.key, _kind(method), method.uses_names
        return (first.recipe,)

    def recipe(stored: StoredEntry) -> str:
        return stored.with_prompts(stored.recipe)

    shared = ours.keys() & theirs.keys()
    return nature(ours) == nature(theirs) and all(
        recipe(ours[at][0]) == recipe(theirs[at][0]) for at in shared
    )


def _home_first(group: list[StoredEntry]) -> list[StoredEntry]:
    """A method that any entry reached with less information needs no more, as a winner that equals a baseline."""

    def order(stored: StoredEntry) -> tuple[int, bool, bool, int]:
        entry = stored.entry
        return ACCESSES.index(entry.access), bool(entry.selection), bool(identify(stored).method), stored.id

    return sorted(group, key=order)


def identify(stored: StoredEntry) -> RowIdentity:
    if not stored.current:
        return RowIdentity(stored.origin, f"earlier {stored.entry.name}", stored.recipe)
    by_hand = stored.origin.startswith(f"{EVALUATE}@")
    return RowIdentity(
        stored.origin, stored.entry.name, stored.with_prompts(stored.method_key) if by_hand else ""
    )


def _name_rows(groups: list[tuple[RowIdentity, list[StoredEntry]]], merge: Merge) -> list[EntryGroup]:
    methods = {row: group[0].method for row, group in groups}
    prompts = {row: prompt_facts(group[0].protocol.prompts) for row, group in groups}
    labels = tell_apart(
        {
            row: (
                row.name,
                row.origin,
                [*method_facts(each), *prompts[row]] if row.method else (),
                row.method,
            )
            for row, each in methods.items()
        },
        always=lambda row: own_facts(methods[row]) if row.name.endswith(UNNAMED) else (),
    )
    labels = tell_apart({row: (label, None, [row.origin], row.method) for row, label in labels.items()})
    # A sweep's row stands under one heading, that of the cell that saw the most.
    accesses: dict[RowIdentity, list[Access]] = defaultdict(list)
    for row, group in groups:
        accesses[row].append(group[0].entry.access)
    with_names = {row for row, group in groups if group[0].method.uses_names}
    named = []
    for row, group in groups:
        # Under `evaluate`, one method's results have nothing else in common, so each keeps its own mark.
        access = group[0].entry.access if row.method else max(accesses[row], key=ACCESSES.index)
        members: dict[str, StoredEntry] = {}
        for each in group:
            members.setdefault(each.result_key, each)
        identities = [row, *map(identify, group)]
        names = dict.fromkeys(each.entry.name for each in group if each.current)
        named.append(
            EntryGroup(
                Row(row.name, labels[row], row.key(merge), _kind(group[0].method), access, row in with_names),
                list(members.values()),
                frozenset(
                    {labels[row], *(text for each in identities for text in (each.key(merge), each.name))}
                ),
                origins=tuple(dict.fromkeys(each.origin for each in group)),
                aliases=tuple(name for name in names if name not in (row.name, UNNAMED)),
            )
        )
    return named


def _kind(method: Method) -> Kind:
    if method.finetune:
        return "fine-tuned"
    return "transductive" if method.transductive else "inductive"

"""From stored entries to a leaderboard: a sweep's, or the whole store's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from sqlalchemy.orm import Session

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.report.query import entries as queries
from cdfsl_bench.report.query.episode_sets import EpisodeSet, list_testbeds
from cdfsl_bench.report.query.grouping import EntryGroup, distinct_slots, joined_slots, named_slots
from cdfsl_bench.report.query.ranking import average_targets, compare, rank
from cdfsl_bench.report.table.labels import column_labels
from cdfsl_bench.report.table.table import Cell, Column, Table
from cdfsl_bench.report.table.verdict import STEPS, rung_of
from cdfsl_bench.stats.intervals import Estimate, estimate
from cdfsl_bench.stats.seeds import Replicates, seed_differences
from cdfsl_bench.store.sweeps import EVALUATE, find_sweep
from cdfsl_bench.store.tables import SweepRow

# Stands for the whole store wherever a sweep is named. No sweep's name has an @.
ALL = "@all"


def load_named(
    session: Session,
    reference: str | None,
    *,
    methods: Sequence[str] | None = None,
    against: str | None = None,
) -> Table:
    """`reference` is as for `find_sweep`, or `ALL`."""
    if reference == ALL:
        return load_store(session, list_testbeds(session), methods=methods, against=against)
    return load_leaderboard(session, find_sweep(session, reference), methods=methods, against=against)


def load_several(
    session: Session,
    references: Sequence[str],
    *,
    methods: Sequence[str] | None = None,
    against: str | None = None,
) -> Table:
    """One table from several sweeps. What they share is one row."""
    sweeps = list(dict.fromkeys(find_sweep(session, each) for each in references))
    if len(sweeps) == 1:
        return load_leaderboard(session, sweeps[0], methods=methods, against=against)
    slots = joined_slots(each for sweep in sweeps for each in queries.of_sweep(session, sweep.id))
    _check_names(slots, methods, against, "this leaderboard")
    return _load_runs(session, sweeps, slots, _shown(slots, methods, None), against)


def load_leaderboard(
    session: Session,
    sweep: SweepRow,
    *,
    methods: Sequence[str] | None = None,
    against: str | None = None,
    entry_ids: Sequence[int] | None = None,
) -> Table:
    """`methods` and `entry_ids` limit what is shown; the baseline is looked up among all of the sweep's rows."""
    slots = named_slots(queries.of_sweep(session, sweep.id))
    _check_names(slots, methods, against, f'the sweep "{sweep.name}"')
    return _load_runs(session, [sweep], slots, _shown(slots, methods, entry_ids), against)


def _load_runs(
    session: Session,
    sweeps: Sequence[SweepRow],
    slots: list[EntryGroup],
    shown: list[EntryGroup],
    against: str | None,
) -> Table:
    mixed = [sweep.name for sweep in sweeps] == [EVALUATE]
    base = _base(slots)
    rungs = {slot: rung_of(slot.entry, slot.first.method, base or slot.first.method) for slot in slots}
    default = "source-baseline" if "source-baseline" in rungs.values() and not mixed else "pretrained"
    on_episodes = _by_episodes(slots)

    def on_rung(slot: EntryGroup, rung: str) -> EntryGroup | None:
        """Under `evaluate`, a built-in row says something only about its own backbone."""
        digest = slot.first.method.backbone.digest
        found = [each for each in on_episodes[slot.first.episodes_key] if rungs[each] == rung]
        return _nearest(
            slot, [each for each in found if not mixed or each.first.method.backbone.digest == digest]
        )

    baselines = (
        _addressed(shown, slots, against) if against else {slot: on_rung(slot, default) for slot in shown}
    )
    ladders = {}
    for slot in shown:
        if (rung := rungs[slot]) in STEPS and slot.entry.role == "target":
            rivals = [on_rung(slot, each) for each in STEPS[rung][1]] + [baselines[slot]] * (rung == "tuned")
            ladders[slot] = [rival for rival in rivals if rival and rival is not slot]

    places = {slot: (slot.entry.dataset, slot.first.episodes_key) for slot in shown}
    board = _assemble(session, slots, places, baselines, ladders, against or default)
    return replace(
        board,
        title=EVALUATE if mixed else ", ".join(f"{sweep.name}@{sweep.run}" for sweep in sweeps),
        scope="evaluate" if mixed else "sweep",
        status=next((sweep.status for sweep in sweeps if sweep.status != "finished"), "finished"),
        averages=[] if mixed else average_targets(board.cells),
        faithfulness=[each for sweep in sweeps for each in queries.faithfulness(session, sweep.id)],
    )


def load_store(
    session: Session,
    testbeds: Sequence[EpisodeSet],
    *,
    only: EpisodeSet | None = None,
    best: int | None = None,
    methods: Sequence[str] | None = None,
    against: str | None = None,
) -> Table:
    """Every stored result once. By default, differences are to a testbed's oldest `pretrained`, or oldest row.

    `best` shows only so many rows of each league. Their tie groups do not depend on the rows below.
    """
    wanted = {each.key: each for each in ([only] if only else testbeds)}
    slots = distinct_slots(
        queries.of_protocols(session, [key for each in wanted.values() for key in each.protocol_keys])
    )
    _check_names(slots, methods, against, "this leaderboard")
    named = _shown(slots, methods, None)
    shown = _best(named, best) if best else named
    oldest = {
        key: min(here, key=lambda slot: (slot.row.name != "pretrained", slot.row.access == "leaked"))
        for key, here in _by_episodes(slots).items()
    }
    defaults = {slot: oldest[slot.first.episodes_key] for slot in shown}
    baselines = _addressed(shown, slots, against) if against else defaults
    places = {slot: (wanted[slot.first.episodes_key].dataset, slot.first.episodes_key) for slot in shown}
    flags = {key: each.flags_to_join(testbeds) for key, each in wanted.items()}
    board = _assemble(session, slots, places, baselines, {}, against or "the baseline", flags)
    return replace(board, rows_below=len(named) - len(shown))


def _check_names(
    slots: list[EntryGroup], methods: Sequence[str] | None, against: str | None, owner: str
) -> None:
    known = set().union(*(slot.addresses for slot in slots))
    for name in [*(methods or ()), *([] if against is None else [against])]:
        if name not in known:
            names = dict.fromkeys(each for slot in slots for each in (slot.row.name, slot.row.label))
            way_out = suggest(name, names) if names else "It has no results yet."
            raise InputError(f'{owner} has no row "{name}". {way_out}')


def _shown(
    slots: list[EntryGroup], methods: Sequence[str] | None, entry_ids: Sequence[int] | None
) -> list[EntryGroup]:
    if entry_ids is not None:
        ids = set(entry_ids)
        slots = [slot for slot in slots if any(each.id in ids for each in slot.members)]
    if not methods:
        return slots
    return list(dict.fromkeys(slot for name in methods for slot in slots if name in slot.addresses))


def _best(slots: list[EntryGroup], count: int) -> list[EntryGroup]:
    leagues = defaultdict(list)
    for slot in sorted(slots, key=lambda slot: -fmean([each.accuracy for each in slot.members])):
        leagues[slot.first.episodes_key, slot.row.league].append(slot)
    kept = {slot for league in leagues.values() for slot in league[:count]}
    return [slot for slot in slots if slot in kept]


def _base(slots: list[EntryGroup]) -> Method | None:
    """What the rows' options are told from."""
    first = {slot.row.name: slot.first.method for slot in reversed(slots)}
    return (
        first.get("source-baseline") or first.get("pretrained") or (slots[0].first.method if slots else None)
    )


def _by_episodes(slots: Sequence[EntryGroup]) -> dict[str, list[EntryGroup]]:
    groups = defaultdict(list)
    for slot in slots:
        groups[slot.first.episodes_key].append(slot)
    return groups


def _addressed(
    shown: list[EntryGroup], slots: list[EntryGroup], address: str
) -> dict[EntryGroup, EntryGroup | None]:
    """For each shown slot, the row that `address` picks on its episodes. `pretrained` may be several."""
    candidates = _by_episodes([slot for slot in slots if address in slot.addresses])
    for key in dict.fromkeys(slot.first.episodes_key for slot in shown):
        rows = {each.row.key: each.row.label for each in candidates[key]}
        if len(rows) > 1 and address not in ("pretrained", *rows.values()):
            raise InputError(f'"{address}" names several rows. Choose from: {"; ".join(rows.values())}.')
        candidates[key] = [each for each in candidates[key] if each.row.label == address] or candidates[key]
    return {slot: _nearest(slot, candidates[slot.first.episodes_key]) for slot in shown}


def _nearest(slot: EntryGroup, candidates: list[EntryGroup]) -> EntryGroup | None:
    def distance(other: EntryGroup) -> tuple[bool, ...]:
        ours, theirs = slot.first.method, other.first.method
        return (
            other is not slot,
            ours.backbone.digest != theirs.backbone.digest,
            ours.backbone.image_size != theirs.backbone.image_size,
            ours.precision != theirs.precision,
            set(other.origins).isdisjoint(slot.origins),
            other.entry.dataset != slot.entry.dataset,
        )

    return min(candidates, key=distance, default=None)


def _assemble(
    session: Session,
    slots: list[EntryGroup],
    places: dict[EntryGroup, tuple[str, str]],
    baselines: Mapping[EntryGroup, EntryGroup | None],
    ladders: Mapping[EntryGroup, list[EntryGroup]],
    baseline: str,
    flags: Mapping[str, tuple[str, ...]] | None = None,
) -> Table:
    """`places` holds the shown slots, each with its data set's name and its episodes' key."""
    needed = {
        *places,
        *filter(None, baselines.values()),
        *(each for rivals in ladders.values() for each in rivals),
    }
    details = queries.details(session, {each.result_key for slot in needed for each in slot.members})
    runs = {slot: slot.replicates(details) for slot in needed}
    columns = _columns(session, places, flags or {})
    base = _base(slots)

    cells = []
    for slot, place in places.items():
        cell = _cell(slot, columns[place], runs[slot], details, base or slot.first.method)
        if rival := baselines[slot]:
            cell.baseline, cell.compared = rival.row, rival is not slot
            cell.delta = compare(slot.row, runs[slot], rival.row, runs[rival])
            cell.seed_deltas = seed_differences(runs[slot], runs[rival])
        for rival in ladders.get(slot, ()):
            cell.comparisons[rival.row.label] = compare(slot.row, runs[slot], rival.row, runs[rival])
        cells.append(cell)
    rank(cells)

    used = {cell.baseline.label for cell in cells if cell.baseline}
    used = used or {slot.row.label for slot in slots if baseline in slot.addresses}
    return Table(
        baseline=used.pop() if len(used) == 1 else baseline,
        rows=sorted(dict.fromkeys(cell.row for cell in cells), key=lambda row: row.precedence),
        offered=list({slot.row.key: slot.row for slot in slots}.values()),
        columns=sorted(columns.values(), key=lambda column: column.role == "source"),
        cells=cells,
    )


def _columns(
    session: Session, places: dict[EntryGroup, tuple[str, str]], flags: Mapping[str, tuple[str, ...]]
) -> dict[tuple[str, str], Column]:
    groups = defaultdict(list)
    for slot, place in places.items():
        groups[place].append(slot.first)
    firsts = {
        place: min(group, key=lambda each: each.entry.role == "source") for place, group in groups.items()
    }
    labels = column_labels({place: (first.protocol, first.entry.pool) for place, first in firsts.items()})
    consulted = queries.consultations(session, {first.protocol.pool for first in firsts.values()})
    return {
        (dataset, key): Column(
            dataset=dataset,
            label=labels[dataset, key],
            protocol=first.protocol,
            episodes_key=key,
            one_size=len({each.protocol.preprocessing for each in groups[dataset, key]}) == 1,
            role=first.entry.role,
            pool=first.entry.pool,
            standard=first.entry.standard,
            data_notes=tuple(
                dict.fromkeys(note for each in groups[dataset, key] for note in each.entry.data_notes)
            ),
            consulted=consulted.get(first.protocol.pool, 0),
            flags_to_join=flags.get(key, ()),
        )
        for (dataset, key), first in firsts.items()
    }


def _cell(
    slot: EntryGroup, column: Column, runs: Replicates, details: Mapping[str, Any], base: Method
) -> Cell:
    first, members = slot.first, slot.members
    per_class = [details[each.result_key][1] for each in members]
    stored = Estimate(first.accuracy, first.ci_episodes, first.ci_data)
    return Cell(
        row=slot.row,
        column=column,
        entry=slot.entry,
        method=first.method,
        base=base,
        rung=rung_of(slot.entry, first.method, base),
        origins=slot.origins,
        runs=runs,
        accuracy=stored if len(members) == 1 else estimate(runs.mean),
        protocol_key=first.protocol_key,
        episodes_hash=first.episodes_hash,
        per_class={name: fmean([each[name] for each in per_class]) for name in per_class[0]},
        entry_ids=tuple(each.id for each in members),
        seed_accuracies=tuple(each.accuracy for each in members),
        no_halves_reason=next((each.no_halves_reason for each in members if each.no_halves_reason), None),
        imported=next((each.imported for each in members if each.imported), None),
    )

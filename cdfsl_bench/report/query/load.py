"""The one query: from a reader's view of the store to a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sqlalchemy.orm import Session

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.report.query import entries
from cdfsl_bench.report.query.episode_sets import EpisodeSet, list_episode_sets
from cdfsl_bench.report.query.filters import filter_groups
from cdfsl_bench.report.query.grouping import EntryGroup, Merge, group_entries
from cdfsl_bench.report.query.view import USUAL, View
from cdfsl_bench.report.table.labels import column_labels
from cdfsl_bench.report.table.ranking import average_targets, compare, rank
from cdfsl_bench.report.table.table import Cell, Column, Comparison, Scope, Table
from cdfsl_bench.report.table.verdict import HURDLES, STEPS, WITH_NAMES, step_of
from cdfsl_bench.stats.intervals import Estimate, estimate
from cdfsl_bench.stats.seeds import Replicates, seed_differences
from cdfsl_bench.store.sweeps import EVALUATE, find_sweep
from cdfsl_bench.store.tables import SweepRow


def load_table(session: Session, view: View, episode_sets: Sequence[EpisodeSet] | None = None) -> Table:
    """`episode_sets` are the store's, where the caller has listed them already."""
    sweeps: list[SweepRow] = []
    if view.whole_store:
        episode_sets = list_episode_sets(session) if episode_sets is None else episode_sets
        wanted = {each.key: each for each in episode_sets if view.episodes in (None, each.key)}
        keys = [key for each in wanted.values() for key in each.protocol_keys]
        groups = group_entries(entries.of_protocols(session, keys), Merge.METHODS)
        names = {key: each.dataset for key, each in wanted.items()}
        flags = {key: each.flags_to_join(episode_sets) for key, each in wanted.items()}
    else:
        references: Sequence[str | None] = view.sweeps or [None]
        sweeps = list(dict.fromkeys(find_sweep(session, each) for each in references))
        found = [each for sweep in sweeps for each in entries.of_sweep(session, sweep.id)]
        groups, names, flags = (
            group_entries(found, Merge.NAMESAKES if len(sweeps) > 1 else Merge.NOTHING),
            {},
            {},
        )

    scope = _scope_of(sweeps)
    owner = f'the sweep "{sweeps[0].name}"' if len(sweeps) == 1 else "this leaderboard"
    shown, offer = filter_groups(groups, view, owner)
    rivals = _Rivals(groups, scope)
    if view.against:
        baselines = _addressed(shown, groups, view.against)
    else:
        baselines = {group: rivals.baseline(group) for group in shown}
    ladders = {group: rivals.in_verdict(group, baselines[group]) for group in shown}
    places = {
        group: (names.get(group.first.episodes_key, group.entry.dataset), group.first.episodes_key)
        for group in shown
    }
    columns = _columns(session, places, flags)
    cells = _cells(
        session, {group: columns[place] for group, place in places.items()}, groups, baselines, ladders
    )
    return Table(
        title=_title(sweeps, scope),
        scope=scope,
        status=next((sweep.status for sweep in sweeps if sweep.status != "finished"), "finished"),
        baseline=_baseline_label(cells, groups, view.against or rivals.default),
        rows=sorted(dict.fromkeys(cell.row for cell in cells), key=lambda row: row.precedence),
        columns=sorted(columns.values(), key=lambda column: column.role == "source"),
        cells=cells,
        offer=offer,
        sort=view.sort or (USUAL if scope == "store" and not view.methods else None),
        ascending=view.ascending,
        averages=average_targets(cells) if scope == "sweep" else [],
        faithfulness=[each for sweep in sweeps for each in entries.faithfulness(session, sweep.id)],
    )


def _scope_of(sweeps: Sequence[SweepRow]) -> Scope:
    if not sweeps:
        return "store"
    return "evaluate" if [sweep.name for sweep in sweeps] == [EVALUATE] else "sweep"


def _title(sweeps: Sequence[SweepRow], scope: Scope) -> str:
    if scope == "sweep":
        return ", ".join(f"{sweep.name}@{sweep.run}" for sweep in sweeps)
    return EVALUATE if scope == "evaluate" else "All results"


class _Rivals:
    """What a row is compared with, unless the reader says."""

    def __init__(self, groups: list[EntryGroup], scope: Scope) -> None:
        self._scope, self._on_episodes = scope, _by_episodes(groups)
        base = _base(groups)
        self._steps = {each: step_of(each.entry, each.first.method, base) for each in groups} if base else {}
        self.default = "the baseline" if scope == "store" else "pretrained"
        if scope == "sweep" and "source-baseline" in self._steps.values():
            self.default = "source-baseline"
        self._oldest = {
            key: min(here, key=lambda group: (group.row.name != "pretrained", group.row.access == "leaked"))
            for key, here in self._on_episodes.items()
        }

    def baseline(self, group: EntryGroup) -> EntryGroup | None:
        """In the whole store, the oldest `pretrained` on its episodes, or else the oldest row."""
        if self._scope == "store":
            return self._oldest[group.first.episodes_key]
        return self._at_step(group, self.default)

    def in_verdict(self, group: EntryGroup, baseline: EntryGroup | None) -> list[EntryGroup]:
        step = self._steps.get(group)
        if step not in STEPS or group.entry.role != "target":
            return []
        if self._scope == "store":
            # Among many sweeps' rows there is no ladder, and a winner answers to the baselines of its own sweep.
            rivals = [self._at_step(group, each) for steps in HURDLES for each in steps if step == "tuned"]
            return [rival for rival in rivals if rival and not set(rival.origins).isdisjoint(group.origins)]
        rivals = [self._at_step(group, each) for each in STEPS[step].rivals]
        if step == "tuned":
            rivals.append(baseline)
        return [rival for rival in dict.fromkeys(rivals) if rival and rival is not group]

    def _at_step(self, group: EntryGroup, step: str) -> EntryGroup | None:
        if step in WITH_NAMES and not group.first.method.uses_names:
            return None
        found = [each for each in self._on_episodes[group.first.episodes_key] if self._steps[each] == step]
        if self._scope == "evaluate":
            # There, a built-in row says something only about its own backbone.
            digest = group.first.method.backbone.digest
            found = [each for each in found if each.first.method.backbone.digest == digest]
        return _nearest(group, found)


def _base(groups: list[EntryGroup]) -> Method | None:
    """What the rows' options are told from."""
    first = {group.row.name: group.first.method for group in reversed(groups)}
    return (
        first.get("source-baseline")
        or first.get("pretrained")
        or (groups[0].first.method if groups else None)
    )


def _by_episodes(groups: Sequence[EntryGroup]) -> dict[str, list[EntryGroup]]:
    found = defaultdict(list)
    for group in groups:
        found[group.first.episodes_key].append(group)
    return found


def _addressed(
    shown: list[EntryGroup], groups: list[EntryGroup], address: str
) -> dict[EntryGroup, EntryGroup | None]:
    """For each shown group, the row that `address` picks on its episodes. `pretrained` may be several."""
    candidates = _by_episodes([group for group in groups if address in group.addresses])
    for key in dict.fromkeys(group.first.episodes_key for group in shown):
        rows = {each.row.key: each.row.label for each in candidates[key]}
        if len(rows) > 1 and address not in ("pretrained", *rows.values()):
            raise InputError(f'"{address}" names several rows. Choose from: {"; ".join(rows.values())}.')
        candidates[key] = [each for each in candidates[key] if each.row.label == address] or candidates[key]
    return {group: _nearest(group, candidates[group.first.episodes_key]) for group in shown}


def _nearest(group: EntryGroup, candidates: list[EntryGroup]) -> EntryGroup | None:
    def distance(other: EntryGroup) -> tuple[bool, ...]:
        ours, theirs = group.first.method, other.first.method
        return (
            other is not group,
            ours.backbone.digest != theirs.backbone.digest,
            ours.backbone.image_size != theirs.backbone.image_size,
            ours.precision != theirs.precision,
            set(other.origins).isdisjoint(group.origins),
            other.entry.dataset != group.entry.dataset,
        )

    return min(candidates, key=distance, default=None)


def _cells(
    session: Session,
    shown: Mapping[EntryGroup, Column],
    groups: list[EntryGroup],
    baselines: Mapping[EntryGroup, EntryGroup | None],
    ladders: Mapping[EntryGroup, list[EntryGroup]],
) -> list[Cell]:
    needed = {
        *shown,
        *filter(None, baselines.values()),
        *(each for rivals in ladders.values() for each in rivals),
    }
    details = entries.details(session, {each.result_key for group in needed for each in group.members})
    runs, base, cells = {group: group.replicates(details) for group in needed}, _base(groups), []
    for group, column in shown.items():
        cell = _cell(group, column, runs[group], details, base or group.first.method)
        if rival := baselines[group]:
            cell.baseline, cell.baseline_entry_id, cell.compared = (
                rival.row,
                rival.first.id,
                rival is not group,
            )
            cell.delta = compare(group.row, runs[group], rival.row, runs[rival])
            cell.seed_deltas = seed_differences(runs[group], runs[rival])
        for rival in ladders[group]:
            gap = compare(group.row, runs[group], rival.row, runs[rival])
            step = step_of(rival.entry, rival.first.method, cell.base)
            cell.comparisons.append(Comparison(rival.row.label, step, gap))
        cells.append(cell)
    rank(cells)
    return cells


def _baseline_label(cells: list[Cell], groups: list[EntryGroup], address: str) -> str:
    labels = {cell.baseline.label for cell in cells if cell.baseline}
    labels = labels or {group.row.label for group in groups if address in group.addresses}
    return labels.pop() if len(labels) == 1 else address


def _columns(
    session: Session, places: dict[EntryGroup, tuple[str, str]], flags: Mapping[str, tuple[str, ...]]
) -> dict[tuple[str, str], Column]:
    by_place = defaultdict(list)
    for group, place in places.items():
        by_place[place].append(group.first)
    firsts = {
        place: min(here, key=lambda each: each.entry.role == "source") for place, here in by_place.items()
    }
    labels = column_labels({place: (first.protocol, first.entry.pool) for place, first in firsts.items()})
    looks = entries.count_looks(session, {first.protocol.pool for first in firsts.values()})
    return {
        (dataset, key): Column(
            dataset=dataset,
            label=labels[dataset, key],
            protocol=first.protocol,
            episodes_key=key,
            one_size=len({each.protocol.preprocessing for each in by_place[dataset, key]}) == 1,
            role=first.entry.role,
            pool=first.entry.pool,
            standard=first.entry.standard,
            data_notes=tuple(
                dict.fromkeys(note for each in by_place[dataset, key] for note in each.entry.data_notes)
            ),
            looks=looks.get(first.protocol.pool, 0),
            flags_to_join=flags.get(key, ()),
        )
        for (dataset, key), first in firsts.items()
    }


def _cell(
    group: EntryGroup, column: Column, runs: Replicates, details: Mapping[str, Any], base: Method
) -> Cell:
    first, members = group.first, group.members
    per_class = [details[each.result_key][1] for each in members]
    stored = Estimate(first.accuracy, first.ci_episodes, first.ci_data)
    return Cell(
        row=group.row,
        column=column,
        entry=group.entry,
        method=first.method,
        base=base,
        step=step_of(group.entry, first.method, base),
        origins=group.origins,
        aliases=group.aliases,
        runs=runs,
        accuracy=stored if len(members) == 1 else estimate(runs.mean),
        protocol_key=first.protocol_key,
        episodes_hash=first.episodes_hash,
        per_class={name: fmean([each[name] for each in per_class]) for name in per_class[0]},
        entry_ids=tuple(each.id for each in members),
        seed_accuracies=tuple(each.accuracy for each in members),
        no_halves_reason=next((each.no_halves_reason for each in members if each.no_halves_reason), None),
        prompts=first.protocol.prompts,
        seconds=fmean(timed) if (timed := [each.seconds for each in members if each.seconds]) else None,
        imported=next((each.imported for each in members if each.imported), None),
    )

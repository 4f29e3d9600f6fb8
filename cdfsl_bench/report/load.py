"""From a sweep's stored entries to its leaderboard."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sqlalchemy.orm import Session

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.result import Scores
from cdfsl_bench.report import queries
from cdfsl_bench.report.board import KINDS, Cell, Column, Kind, Leaderboard, Row
from cdfsl_bench.report.labels import method_facts, pool_fact, protocol_facts, tell_apart
from cdfsl_bench.report.ranking import average_targets, paired, rank
from cdfsl_bench.stats.intervals import Estimate, estimate, mean_of_seeds
from cdfsl_bench.store.sweeps import EVALUATE
from cdfsl_bench.store.tables import SweepRow


@dataclass(frozen=True, eq=False)
class _Slot:
    """A cell before its scores are read: one entry for each training seed."""

    row: Row
    method: Method
    entries: list[Any]

    @property
    def first(self) -> Any:
        return self.entries[0]


def load_leaderboard(
    session: Session,
    sweep: SweepRow,
    *,
    methods: Sequence[str] | None = None,
    against: str | None = None,
    entry_ids: Sequence[int] | None = None,
) -> Leaderboard:
    """`methods` and `entry_ids` limit what is shown; the baseline is looked up among all of the sweep's rows."""
    mixed = sweep.name == EVALUATE
    slots = _slots(queries.entries(session, sweep.id), queries.methods(session, sweep.id), mixed)
    names = list(dict.fromkeys(name for slot in slots for name in (slot.row.name, slot.row.label)))
    for name in [*(methods or ()), *([] if against is None else [against])]:
        if name not in names:
            way_out = suggest(name, names) if names else "It has no results yet."
            raise InputError(f'the sweep "{sweep.name}" has no row "{name}". {way_out}')
    default = "source-baseline" if "source-baseline" in names and not mixed else "pretrained"
    baseline = against or default
    shown = _shown(slots, methods, entry_ids)

    by_name: dict[tuple[str, str], list[_Slot]] = defaultdict(list)
    for slot in slots:
        for name in {slot.row.name, slot.row.label}:
            by_name[name, slot.first.protocol_key].append(slot)
    rivals: dict[_Slot, dict[str, _Slot]] = {}
    for slot in shown:
        namesakes = dict.fromkeys(each.row.label for each in by_name[baseline, slot.first.protocol_key])
        if len(namesakes) > 1 and baseline not in (default, *namesakes):
            raise InputError(f'"{baseline}" names several rows. Choose from: {"; ".join(namesakes)}.')
        judged = slot.first.selection and slot.first.role == "target"
        rivals[slot] = {
            name: rival
            for name in ([baseline, default, "pretrained", "untuned"] if judged else [baseline])
            if (rival := _rival(slot, by_name[name, slot.first.protocol_key], mixed and name == default))
        }

    needed = {*shown, *(rival for each in rivals.values() for rival in each.values())}
    details = queries.details(session, {entry.result_key for slot in needed for entry in slot.entries})
    scores = {slot: _scores([details[entry.result_key][0] for entry in slot.entries]) for slot in needed}
    columns = _columns(session, sweep.id, [entry for slot in shown for entry in slot.entries])
    cells = []
    for slot in shown:
        per_class = [details[entry.result_key][1] for entry in slot.entries]
        cell = _cell(slot, columns[slot.first.dataset, slot.first.protocol_key], scores[slot], per_class)
        for name, rival in rivals[slot].items():
            gap = paired(cell.scores, scores[rival])
            if name == baseline:
                cell.baseline, cell.delta = rival.row.label, gap
            if cell.selection and cell.column.role == "target" and rival is not slot:
                cell.comparisons[rival.row.label] = gap
        cells.append(cell)
    rank(cells)

    rows = sorted(dict.fromkeys(cell.row for cell in cells), key=lambda row: KINDS.index(row.kind))
    return Leaderboard(
        name=sweep.name,
        run=sweep.run,
        status=sweep.status,
        baseline=baseline,
        rows=rows,
        columns=sorted(columns.values(), key=lambda column: column.role == "source"),
        cells=cells,
        averages=[] if mixed else average_targets(cells),
        faithfulness=queries.faithfulness(session, sweep.id),
    )


def _slots(entries: Iterable[Any], methods: dict[str, Method], mixed: bool) -> list[_Slot]:
    """Under `evaluate` a name says little, so there each method is a row of its own."""
    places: dict[tuple[str, str, str, str], list[Any]] = defaultdict(list)
    for entry in entries:
        places[entry.name, entry.method_key if mixed else "", entry.dataset, entry.protocol_key].append(entry)
    rows = dict.fromkeys(place[:2] for place in places)
    labels = tell_apart(
        {(name, key): (name, None, method_facts(methods[key]) if key else (), key) for name, key in rows}
    )
    slots = []
    for (name, key, _, _), seeds in places.items():
        method = methods[seeds[0].method_key]
        slots.append(_Slot(Row(name, labels[name, key], _kind(method)), method, seeds))
    return slots


def _kind(method: Method) -> Kind:
    if method.finetune:
        return "fine-tuned"
    return "transductive" if method.transductive else "inductive"


def _shown(slots: list[_Slot], methods: Sequence[str] | None, entry_ids: Sequence[int] | None) -> list[_Slot]:
    if entry_ids is not None:
        ids = set(entry_ids)
        slots = [slot for slot in slots if any(entry.id in ids for entry in slot.entries)]
    if not methods:
        return slots
    named = (slot for name in methods for slot in slots if name in (slot.row.name, slot.row.label))
    return list(dict.fromkeys(named))


def _rival(slot: _Slot, candidates: list[_Slot], same_backbone: bool) -> _Slot | None:
    """Among the rows of one name and protocol, the nearest to the slot."""

    def distance(other: _Slot) -> tuple[bool, ...]:
        return (
            other.method.backbone.digest != slot.method.backbone.digest,
            other is not slot,
            other.method.precision != slot.method.precision,
            other.first.dataset != slot.first.dataset,
        )

    nearest = min(candidates, key=distance, default=None)
    return None if nearest and same_backbone and distance(nearest)[0] else nearest


def _scores(seeds: Sequence[Scores]) -> Scores:
    return seeds[0] if len(seeds) == 1 else mean_of_seeds(seeds)


def _columns(session: Session, sweep_id: int, entries: Iterable[Any]) -> dict[tuple[str, str], Column]:
    protocols, consulted = queries.protocols(session, sweep_id), queries.consultations(session, sweep_id)
    places: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for entry in entries:
        places[entry.dataset, entry.protocol_key].append(entry)
    labels = tell_apart(
        {
            (dataset, key): (
                dataset,
                (protocols[key].ways, protocols[key].shots),
                [*protocol_facts(protocols[key]), pool_fact(protocols[key], members[0].pool)],
                key,
            )
            for (dataset, key), members in places.items()
        }
    )
    return {
        (dataset, key): Column(
            dataset=dataset,
            label=labels[dataset, key],
            protocol=protocols[key],
            protocol_key=key,
            role=members[0].role,
            pool=members[0].pool,
            standard=members[0].standard,
            data_notes=tuple(dict.fromkeys(note for entry in members for note in entry.data_notes)),
            consulted=consulted.get(protocols[key].pool, 0) if members[0].role == "target" else 0,
        )
        for (dataset, key), members in places.items()
    }


def _cell(slot: _Slot, column: Column, scores: Scores, per_class: Sequence[dict[str, float]]) -> Cell:
    first, entries = slot.first, slot.entries
    alone = len(entries) == 1
    return Cell(
        row=slot.row,
        column=column,
        method=slot.method,
        scores=scores,
        accuracy=Estimate(first.accuracy, first.ci_episodes, first.ci_data) if alone else estimate(scores),
        episodes_hash=first.episodes_hash,
        per_class=per_class[0]
        if alone
        else {name: fmean(each[name] for each in per_class) for name in per_class[0]},
        entry_ids=tuple(entry.id for entry in entries),
        result_keys=tuple(entry.result_key for entry in entries),
        seed_accuracies=tuple(entry.accuracy for entry in entries),
        selection=first.selection,
        trial_id=first.trial_id,
        note=first.note,
        no_halves_reason=next((entry.no_halves_reason for entry in entries if entry.no_halves_reason), None),
        standard_source=first.standard_source,
    )

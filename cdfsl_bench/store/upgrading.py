"""Entries that were stored without a record of what their methods saw, in a database or an export, get one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import REPORT_POOLS, Protocol
from cdfsl_bench.records.result import LEAKED, OTHER_DATA, Entry
from cdfsl_bench.records.seen import Overlap, Trace, Use
from cdfsl_bench.records.traces import traced_training


@dataclass(frozen=True, eq=False)
class BareEntry:
    entry: Entry
    method: Method
    protocol: Protocol
    classes: tuple[str, ...]
    # Its run, and that run's sweep file. `evaluate` has none.
    run: int
    spec: Mapping[str, Any]


def with_records(entries: Sequence[BareEntry]) -> list[Entry]:
    """`entries` are in the order in which they were stored."""
    by_run, by_method = defaultdict(list), defaultdict(list)
    for each in entries:
        by_run[each.run].append(each)
        by_method[each.method.key].append(each)
    searches = {each: _searches(each, by_run[each.run]) for each in entries}
    upgraded = []
    for each in entries:
        namesakes = by_method[each.method.key]
        uses = searches[each] or _inherited(each, namesakes, searches)
        uses = [use.replace(overlap=_overlap(use, each)) for use in [*traced_training(each.method), *uses]]
        marks = {} if searches[each] else _marks(uses, each)
        upgraded.append(each.entry.replace(seen=tuple(uses), **marks))
    return upgraded


def _searches(bare: BareEntry, run: Sequence[BareEntry]) -> list[Use]:
    """What the search or metric of the entry's own sweep saw."""
    entry = bare.entry
    if not (entry.selection and bare.spec) or entry.selection in (LEAKED, OTHER_DATA):
        return []
    targets = [each for each in run if each.entry.role == "target"]
    # On the source's classes, a winner leads to its target through its trial.
    own = [
        each
        for each in targets
        if each is bare or (entry.trial_id is not None and each.entry.trial_id == entry.trial_id)
    ]
    if entry.selection == "source-validation":
        source = Data.model_validate(bare.spec["source"]["data"]).replace(split="val")
        dataset = "the source's validation classes"
        return [Use(by="search", dataset=dataset, rule="source-validation", trace=Trace(data=source))]
    if not own:
        return []
    if entry.selection in REPORT_POOLS:
        return [_use(own[0], entry, own[0])]
    others = {each.entry.dataset: each for each in targets if each.entry.dataset != own[0].entry.dataset}
    return [_use(each, entry, own[0]) for each in others.values()]


def _use(searched: BareEntry, entry: Entry, target: BareEntry) -> Use:
    protocol = searched.protocol
    return Use.checked(
        {
            "by": "search",
            "dataset": searched.entry.dataset,
            "images": entry.labels,
            "fingerprint": protocol.fingerprint,
            "rule": entry.selection,
            "target": target.protocol.fingerprint,
            "trace": Trace(
                data=searched.entry.data, pool=protocol.pool, seed=protocol.seed, classes=searched.classes
            ),
        }
    )


def _inherited(
    bare: BareEntry, namesakes: Sequence[BareEntry], searches: Mapping[BareEntry, list[Use]]
) -> list[Use]:
    """For a winner that was scored again, or whose settings were typed: what its first sweep saw."""
    winner = next((each for each in namesakes if searches[each]), None)
    if winner is None:
        return _unexplained(bare)
    if bare.entry.selection:
        return searches[winner]
    unchosen = [each for each in namesakes if not each.entry.selection]
    is_baseline = any(each.run == winner.run or each.entry.name == "pretrained" for each in unchosen)
    return searches[winner] if namesakes[0] is winner and not is_baseline else []


def _unexplained(bare: BareEntry) -> list[Use]:
    """An imported row of `evaluate` may come without the sweep that chose it. Its own mark is all there is."""
    entry = bare.entry
    if entry.selection in REPORT_POOLS:
        return [_use(bare, entry, bare)]
    if entry.selection == LEAKED:
        trace = Trace(data=entry.data, classes=bare.classes)
        return [Use(by="search", dataset=entry.dataset, fingerprint=bare.protocol.fingerprint, trace=trace)]
    return []


def _overlap(use: Use, bare: BareEntry) -> Overlap:
    entry, protocol, trace = bare.entry, bare.protocol, use.trace
    assert trace is not None
    if use.by == "training":
        # A sweep refused to report on its training images.
        on_source = not bare.spec and entry.data.data == trace.data.data
        in_split = entry.data.split in (None, trace.data.split or "train")
        return "scored" if protocol.pool == trace.pool or (on_source and in_split) else "none"
    if entry.selection == LEAKED:
        return "scored"
    if use.fingerprint != protocol.fingerprint:
        same_place = entry.data.data == trace.data.data and entry.selection in REPORT_POOLS
        return "target" if same_place else "none"
    # A stored rule was checked against the images. Typed settings are known to be apart only on the report pool.
    apart = entry.selection is not None or protocol.pool == trace.pool
    return "target" if apart and use.rule in REPORT_POOLS else "scored"


def _marks(uses: Sequence[Use], bare: BareEntry) -> dict[str, Any]:
    chosen = [use for use in uses if use.rule]
    if any(use.overlap == "scored" for use in uses):
        return {"selection": LEAKED}
    if not chosen:
        return {}
    last = chosen[-1]
    if (
        last.overlap == "target"
        or last.rule == "source-validation"
        or last.target == bare.protocol.fingerprint
    ):
        return {"selection": last.rule}
    return {"selection": OTHER_DATA, "tuned_on": ", ".join(use.dataset for use in chosen), "labels": None}

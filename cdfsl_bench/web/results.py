"""One result's page."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.charts import Bars, Lane, Lanes, Scale
from cdfsl_bench.records.describing import option_value, options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import UNNAMED
from cdfsl_bench.report.query import entries
from cdfsl_bench.report.query.commands import reproduce_command
from cdfsl_bench.report.query.entries import StoredEntry
from cdfsl_bench.report.query.grouping import EntryGroup, Merge, group_entries
from cdfsl_bench.report.table.labels import own_facts, settings
from cdfsl_bench.report.table.ranking import compare
from cdfsl_bench.stats.intervals import Estimate, difference, estimate
from cdfsl_bench.store.tables import EntryRow, ProtocolRow
from cdfsl_bench.web.confusion import lay_out_confusion
from cdfsl_bench.web.pages import MAX_ID, Id, Store, found, render_page

router = APIRouter()


@dataclass(frozen=True)
class Contender:
    """One training seed of a row."""

    group: EntryGroup
    stored: StoredEntry

    @property
    def name(self) -> str:
        return self.group.row.label + (f", seed {self.stored.seed}" if len(self.group.members) > 1 else "")


@dataclass(frozen=True)
class Comparison:
    other: Contender
    # Between the two results, and between their rows, with all training seeds. A win rests on the second.
    single: Estimate
    overall: Estimate
    chart: Lanes
    episodes: int
    better: float
    worse: float


@router.get("/results/{entry_id}")
def result_page(
    request: Request,
    session: Store,
    entry_id: Id,
    against: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
    back: Annotated[str, Query(description="The query of the leaderboard that the reader came from.")] = "",
) -> HTMLResponse:
    entry = found(session.get(EntryRow, entry_id), f"Result {entry_id}")
    contenders = _on_same_episodes(session, Protocol.model_validate(entry.result.protocol.definition))
    own = contenders[entry_id]
    method = own.stored.method
    others = [each for each in contenders.values() if each.stored.current and each is not own]
    others.sort(key=lambda each: (each.stored.origin != own.stored.origin, -each.stored.accuracy))
    if against is not None and against not in contenders:
        found(session.get(EntryRow, against), f"Result {against}")
        raise InputError(
            "these two results were scored under different protocols, so their episodes cannot be paired. "
            "Choose one from the list on the result's page."
        )
    nearest = min(others, key=lambda other: _distance(own, other), default=None)
    other = nearest if against is None else contenders[against]
    return render_page(
        request,
        "result.html",
        entry=entry,
        result=entry.result,
        own=own,
        method=method,
        protocol=own.stored.protocol,
        title=_title(entry.name, method),
        settings=settings(options_of(method)),
        # A stored method has older names for its features than users write.
        definition=entry.result.method.definition | {"features": option_value(method, "features")},
        command=[*reproduce_command(own.stored), *request.app.state.database.flags],
        per_class=Bars(
            dict(sorted(entry.result.per_class.items(), key=lambda item: item[1])), 100, "{:.1f}%"
        ),
        confusion=entry.result.confusion and lay_out_confusion(entry.result.confusion),
        others=others,
        comparison=other and _compare(session, own, other),
        back=back,
    )


def _title(name: str, method: Method) -> str:
    facts = ", ".join(filter(None, own_facts(method)))
    return f"{name} ({facts})" if name == UNNAMED and facts else name


def _on_same_episodes(session: Session, protocol: Protocol) -> dict[int, Contender]:
    """By entry id."""
    rows = session.scalars(select(ProtocolRow).filter_by(pool=protocol.pool))
    wanted = protocol.episodes_key
    keys = [row.key for row in rows if Protocol.model_validate(row.definition).episodes_key == wanted]
    groups = group_entries(entries.of_protocols(session, keys), Merge.NOTHING)
    return {each.id: Contender(group, each) for group in groups for each in group.members}


def _distance(own: Contender, other: Contender) -> tuple[bool, ...]:
    """The default comparison is with the sweep's own baseline, trained with the same seed."""
    return (
        other.group is own.group,
        other.stored.origin != own.stored.origin,
        other.stored.entry.name != "source-baseline",
        other.stored.entry.name != "pretrained",
        other.stored.method.backbone.digest != own.stored.method.backbone.digest,
        other.stored.seed != own.stored.seed,
    )


def _compare(session: Session, own: Contender, other: Contender) -> Comparison:
    ours, theirs = own.group, other.group
    details = entries.details(session, {each.result_key for each in ours.members + theirs.members})
    gaps = difference(details[own.stored.result_key][0], details[other.stored.result_key][0])
    overall = compare(ours.row, ours.replicates(details), theirs.row, theirs.replicates(details))
    single = estimate(gaps)
    lane = Lane("", overall)
    mirrored = [-value for value in lane.values]
    chart = Lanes(Scale("difference (points)", signed=True, includes=mirrored), [lane])
    ahead, behind = float((gaps.episodes > 0).mean()), float((gaps.episodes < 0).mean())
    return Comparison(other, single, overall, chart, len(gaps.episodes), ahead, behind)

"""The dashboard's read queries. None loads a whole search's parameters, which would be slow."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, Text, case, cast, func, select
from sqlalchemy.orm import Session, defer, joinedload

from cdfsl_bench.records.method import Method
from cdfsl_bench.store.sweeps import EVALUATE
from cdfsl_bench.store.tables import (
    ArtifactRow,
    EntryRow,
    MethodRow,
    ResultRow,
    SweepRow,
    TrainingRow,
    TrialRow,
    now,
)

# A live driver moves `updated` at least every 15 seconds.
STALLED_AFTER = timedelta(minutes=2)


class Failure(NamedTuple):
    error: str | None
    trials: int
    first: int
    last: int


def status_of(sweep: SweepRow) -> str:
    """The stored status, `waiting` for a worker, or `stalled` where the driver died without saying so."""
    still = sweep.status == "running" and sweep.name != EVALUATE and now() - sweep.updated > STALLED_AFTER
    if still:
        return "stalled"
    return "waiting" if sweep.status == "running" and sweep.error else sweep.status


def is_live(sweep: SweepRow) -> bool:
    return status_of(sweep) in ("running", "waiting")


def trial_state(sweep: SweepRow) -> ColumnElement[str]:
    """A trial is stored as `running` from its proposal to its end, whatever becomes of its driver."""
    unfinished = select(TrainingRow.weights_key).where(
        TrainingRow.sweep_id == sweep.id, TrainingRow.state.in_(["waiting", "running"])
    )
    now_is = {
        "running": case((TrialRow.training.in_(unfinished), "waiting"), else_="running"),
        "waiting": "waiting",
    }
    return case(
        (TrialRow.state == "running", now_is.get(status_of(sweep), "interrupted")), else_=TrialRow.state
    )


def rows_by_weights(session: Session, sweep_id: int) -> dict[str, str]:
    """For each checkpoint that the table needs whatever the search finds, the first row that does."""
    query = select(EntryRow.name, MethodRow.definition).select_from(EntryRow).join(ResultRow).join(MethodRow)
    query = query.where(EntryRow.sweep_id == sweep_id, EntryRow.trial_id.is_(None)).order_by(
        EntryRow.position.desc()
    )
    trained = [
        (name, definition) for name, definition in session.execute(query) if definition.get("training")
    ]
    return {Method.model_validate(definition).weights_key: name for name, definition in trained}


def reference_of(sweep: SweepRow) -> str:
    return f"{sweep.name}@{sweep.run}"


def stamp(session: Session) -> str:
    """Text that changes whenever a page would."""
    silent = (SweepRow.status == "running", SweepRow.updated < now() - STALLED_AFTER)
    newest = (SweepRow.updated, EntryRow.id, TrialRow.id, TrainingRow.id, ArtifactRow.created)
    parts = [*(select(func.max(column)) for column in newest), select(func.count(SweepRow.id)).where(*silent)]
    # It grows with each epoch.
    figures = func.sum(func.length(cast(TrainingRow.figures, Text)))
    parts.append(select(figures).where(TrainingRow.state == "running"))
    return " ".join(map(str, session.execute(select(*(part.scalar_subquery() for part in parts))).one()))


def page_of(session: Session, query: Select[Any], limit: int, offset: int) -> tuple[Sequence[Any], int]:
    """Some of a query's rows, and how many it has in all."""
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0
    return session.execute(query.limit(limit).offset(offset)).all(), total


def sweeps_query() -> Select[Any]:
    return select(SweepRow).options(defer(SweepRow.spec)).order_by(SweepRow.id.desc())


def trials_query(sweep_id: int) -> Select[Any]:
    return select(TrialRow).filter_by(sweep_id=sweep_id).order_by(TrialRow.study, TrialRow.number)


def trainings_query(sweep_id: int) -> Select[Any]:
    return select(TrainingRow).filter_by(sweep_id=sweep_id).order_by(TrainingRow.id)


def artifacts_query() -> Any:
    """Rows of (artifact, whether it has a picture)."""
    return select(ArtifactRow, ArtifactRow.png.is_not(None))


def sweeps_with_results(session: Session) -> Sequence[SweepRow]:
    """The one that last changed comes first."""
    has_results = select(EntryRow.id).where(EntryRow.sweep_id == SweepRow.id, EntryRow.current).exists()
    return session.scalars(
        sweeps_query().where(has_results).order_by(None).order_by(SweepRow.updated.desc())
    ).all()


def count_results(session: Session, sweep_ids: Sequence[int]) -> Counter[int]:
    query = select(EntryRow.sweep_id, func.count()).where(EntryRow.sweep_id.in_(sweep_ids), EntryRow.current)
    return Counter(dict(session.execute(query.group_by(EntryRow.sweep_id)).all()))


def count_trials(session: Session, sweep_ids: Sequence[int]) -> dict[int, Counter[str]]:
    """For each sweep, its number of trials in each state."""
    counts: dict[int, Counter[str]] = {sweep_id: Counter() for sweep_id in sweep_ids}
    place = (TrialRow.sweep_id, TrialRow.state)
    query = select(*place, func.count()).where(TrialRow.sweep_id.in_(sweep_ids)).group_by(*place)
    for sweep_id, state, count in session.execute(query):
        counts[sweep_id][state] = count
    return counts


def list_studies(session: Session, sweep_id: int) -> Sequence[str]:
    return session.scalars(
        select(TrialRow.study).filter_by(sweep_id=sweep_id).distinct().order_by(TrialRow.study)
    ).all()


def trial_scores(session: Session, sweep_id: int, study: str) -> list[tuple[int, float]]:
    """The number and score of every complete trial, in order."""
    query = select(TrialRow.number, TrialRow.score).where(TrialRow.score.is_not(None))
    query = query.filter_by(sweep_id=sweep_id, study=study, state="complete").order_by(TrialRow.number)
    # The connection skips the ORM's work for each row.
    return list(map(tuple, session.connection().execute(query).all()))  # type: ignore[arg-type]


def trial_params(
    session: Session, sweep_id: int, study: str, numbers: Sequence[int]
) -> dict[int, dict[str, Any]]:
    query = select(TrialRow.number, TrialRow.params).filter_by(sweep_id=sweep_id, study=study)
    return dict(session.execute(query.where(TrialRow.number.in_(numbers))).all())


def trial_trainings(
    session: Session, sweep_id: int, study: str, numbers: Sequence[int]
) -> dict[int, str | None]:
    query = select(TrialRow.number, TrialRow.training).filter_by(sweep_id=sweep_id, study=study)
    return dict(session.execute(query.where(TrialRow.number.in_(numbers))).all())


def unscored_params(session: Session, sweep_id: int, study: str, limit: int) -> Sequence[dict[str, Any]]:
    """Of the trials that were pruned or failed."""
    query = select(TrialRow.params).filter_by(sweep_id=sweep_id, study=study)
    return session.scalars(query.where(TrialRow.state.in_(("pruned", "failed"))).limit(limit)).all()


def trial_curves(session: Session, sweep_id: int, study: str, limit: int) -> dict[int, list[float]]:
    """The losses of the trials that fitted their temperatures by gradient."""
    query = select(TrialRow.number, TrialRow.curve).filter_by(sweep_id=sweep_id, study=study)
    query = query.where(cast(TrialRow.curve, Text) != "null")
    return {
        number: curve
        for number, curve in session.execute(query.order_by(TrialRow.number).limit(limit))
        if curve
    }


def best_finalist(session: Session, sweep_id: int, study: str) -> TrialRow | None:
    query = (
        select(TrialRow).filter_by(sweep_id=sweep_id, study=study).where(TrialRow.final_score.is_not(None))
    )
    return session.scalar(query.order_by(TrialRow.final_score.desc(), TrialRow.score.desc()).limit(1))


def list_failures(session: Session, sweep_id: int, study: str, limit: int) -> list[Failure]:
    """Failed trials by cause, the commonest first."""
    query = (
        select(TrialRow.error, func.count(), func.min(TrialRow.number), func.max(TrialRow.number))
        .filter_by(sweep_id=sweep_id, study=study, state="failed")
        .group_by(TrialRow.error)
        .order_by(func.count().desc(), func.min(TrialRow.number))
    )
    return [Failure(*row) for row in session.execute(query.limit(limit))]


def list_winners(session: Session, sweep_id: int) -> dict[tuple[TrialRow, str], list[EntryRow]]:
    """For each winning trial and data set, its entries: one for each number of shots and training seed."""
    query = (
        select(EntryRow, TrialRow)
        .join(TrialRow, EntryRow.trial_id == TrialRow.id)
        .where(EntryRow.sweep_id == sweep_id, TrialRow.sweep_id == sweep_id, EntryRow.current)
        .where(~EntryRow.name.startswith("tuned+metric"))
        .options(joinedload(EntryRow.result).joinedload(ResultRow.protocol))
        .order_by(EntryRow.id)
    )
    winners = defaultdict(list)
    for entry, trial in session.execute(query):
        winners[trial, entry.dataset].append(entry)
    return dict(winners)


def varied_entries(session: Session, sweep_id: int) -> Sequence[int]:
    """The ids of the current entries that a `vary` made."""
    query = select(EntryRow.id).filter_by(sweep_id=sweep_id, current=True)
    return session.scalars(query.where(cast(EntryRow.varied, Text) != "null")).all()

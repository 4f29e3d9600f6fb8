"""What a leaderboard reads from the store, in a number of queries that does not grow with its rows."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.result import Artifact, Scores
from cdfsl_bench.store.results import unpack_scores
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, MethodRow, ProtocolRow, ResultRow

# Below every database's limit on a statement's parameters.
KEYS_PER_QUERY = 10_000
# Unpacking is half of a load, and a server loads the same results again and again.
_unpack_again = lru_cache(maxsize=512)(unpack_scores)
LARGEST_KEPT_BYTES = 64 * 1024


def entries(session: Session, sweep_id: int) -> Sequence[Any]:
    """The current entries, each with its result's summary."""
    query = _of_sweep(
        sweep_id,
        *(column for column in EntryRow.__table__.columns if column.name != "data"),
        ResultRow.method_key,
        ResultRow.protocol_key,
        ResultRow.accuracy,
        ResultRow.ci_episodes,
        ResultRow.ci_data,
        ResultRow.no_halves_reason,
        ResultRow.episodes_hash,
    )
    return session.execute(query.where(EntryRow.current).order_by(EntryRow.position, EntryRow.id)).all()


def methods(session: Session, sweep_id: int) -> dict[str, Method]:
    used = MethodRow.key.in_(_of_sweep(sweep_id, ResultRow.method_key))
    rows = session.execute(select(MethodRow.key, MethodRow.definition).where(used))
    return {key: Method.model_validate(definition) for key, definition in rows}


def protocols(session: Session, sweep_id: int) -> dict[str, Protocol]:
    used = ProtocolRow.key.in_(_of_sweep(sweep_id, ResultRow.protocol_key))
    rows = session.execute(select(ProtocolRow.key, ProtocolRow.definition).where(used))
    return {key: Protocol.model_validate(definition) for key, definition in rows}


def details(session: Session, result_keys: Collection[str]) -> dict[str, tuple[Scores, dict[str, float]]]:
    """Each result's scores and per-class accuracy."""
    keys = list(result_keys)
    found: dict[str, tuple[Scores, dict[str, float]]] = {}
    for first in range(0, len(keys), KEYS_PER_QUERY):
        wanted = ResultRow.key.in_(keys[first : first + KEYS_PER_QUERY])
        rows = session.execute(select(ResultRow.key, ResultRow.scores, ResultRow.per_class).where(wanted))
        found |= {key: (_unpack(scores), per_class) for key, scores, per_class in rows}
    return found


def consultations(session: Session, sweep_id: int) -> dict[str, int]:
    """For each of the sweep's pools, the winners scored on it, past ones and other sweeps' included."""
    pools = _of_sweep(sweep_id, ProtocolRow.pool).join(ProtocolRow).correlate(None)
    looks = (
        select(ProtocolRow.pool, EntryRow.sweep_id, EntryRow.trial_id)
        .join_from(EntryRow, ResultRow)
        .join(ProtocolRow)
        .where(EntryRow.name == "tuned", EntryRow.selection == "held-out-images", ProtocolRow.pool.in_(pools))
        .distinct()
        .subquery()
    )
    counts = session.execute(select(looks.c.pool, func.count()).group_by(looks.c.pool))
    return {row[0]: row[1] for row in counts}


def faithfulness(session: Session, sweep_id: int) -> list[Artifact]:
    rows = session.execute(
        select(ArtifactRow.name, ArtifactRow.content)
        .filter_by(sweep_id=sweep_id, kind="faithfulness")
        .order_by(ArtifactRow.id)
    )
    return [Artifact("faithfulness", name, content) for name, content in rows if "table" in content]


def _unpack(content: bytes) -> Scores:
    return _unpack_again(content) if len(content) <= LARGEST_KEPT_BYTES else unpack_scores(content)


def _of_sweep(sweep_id: int, *columns: Any) -> Select[Any]:
    return select(*columns).join_from(EntryRow, ResultRow).where(EntryRow.sweep_id == sweep_id)

"""Storing results, a sweep's names for them, and artifacts."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cdfsl_bench.records.result import Artifact, Entry, Result, Scores
from cdfsl_bench.stats.intervals import estimate
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, MethodRow, ProtocolRow, ResultRow


def stored_keys(session: Session, keys: Iterable[str]) -> set[str]:
    return set(session.scalars(select(ResultRow.key).where(ResultRow.key.in_(list(keys)))))


def save_result(session: Session, result: Result, imported: str | None = None) -> None:
    """`imported` names the file that the result came in."""
    if stored_keys(session, [result.key]):
        return
    method, protocol, summary = result.method, result.protocol, estimate(result.scores)
    # Paths are no part of a key, so a colleague's must not replace those that work here.
    known = session.get(MethodRow, method.key) if imported else None
    session.add(
        ResultRow(
            key=result.key,
            method=known
            or session.merge(MethodRow(key=method.key, definition=method.model_dump(mode="json"))),
            protocol=session.merge(
                ProtocolRow(key=protocol.key, pool=protocol.pool, definition=protocol.model_dump(mode="json"))
            ),
            accuracy=summary.mean,
            ci_episodes=summary.ci_episodes,
            ci_data=summary.ci_data,
            no_halves_reason=result.no_halves_reason,
            episodes=len(result.scores.episodes),
            episodes_hash=result.episodes_hash,
            per_class=result.per_class,
            confusion=result.confusion,
            seconds=result.seconds,
            imported=imported,
            environment=result.environment,
            scores=pack_scores(result.scores),
        )
    )
    session.flush()


def link_results(
    session: Session, sweep_id: int, links: Sequence[tuple[Entry, str]], *, replace: bool
) -> list[int]:
    """Name stored results, given by key; returns the entries' ids. With `replace`, others stop being current."""
    known = {
        (row.name, row.dataset, row.result_key): row
        for row in session.scalars(select(EntryRow).where(EntryRow.sweep_id == sweep_id))
    }
    if replace:
        for row in known.values():
            row.current = False
    rows = []
    for position, (entry, key) in enumerate(links):
        row = known.setdefault((entry.name, entry.dataset, key), EntryRow(sweep_id=sweep_id, result_key=key))
        for name, value in entry.model_dump(mode="json").items():
            setattr(row, name, value)
        row.current, row.position = True, position if replace else 0
        session.add(row)
        rows.append(row)
    session.flush()
    return [row.id for row in rows]


def save_artifacts(session: Session, sweep_id: int | None, artifacts: Iterable[Artifact]) -> None:
    """An artifact replaces the sweep's earlier one of the same kind and name."""
    for artifact in artifacts:
        place = {"sweep_id": sweep_id, "kind": artifact.kind, "name": artifact.name}
        session.execute(delete(ArtifactRow).filter_by(**place))
        session.add(ArtifactRow(**place, content=artifact.content, png=artifact.png))


def pack_scores(scores: Scores) -> bytes:
    arrays: dict[str, Any] = {
        name: each.astype("<f4") for name, each in vars(scores).items() if each is not None
    }
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()


def unpack_scores(content: bytes) -> Scores:
    with np.load(io.BytesIO(content)) as arrays:
        return Scores(arrays["episodes"], arrays.get("halves"))

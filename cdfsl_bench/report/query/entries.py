"""What a leaderboard reads from the store, in a number of queries that does not grow with its rows."""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import JSON, ColumnElement, Text, cast, func, select
from sqlalchemy.orm import Session

from cdfsl_bench.records.base import key_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import REPORT_POOLS, Protocol
from cdfsl_bench.records.result import Artifact, Entry, Scores
from cdfsl_bench.store.results import unpack_scores
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, MethodRow, ProtocolRow, ResultRow, SweepRow

# Below every database's limit on a statement's parameters.
KEYS_PER_QUERY = 10_000
# Unpacking and parsing are most of a load, and a server loads the same results again and again.
_unpack_again = lru_cache(maxsize=2048)(unpack_scores)
LARGEST_KEPT_BYTES = 64 * 1024
_SUMMARY = ("accuracy", "ci_episodes", "ci_data", "no_halves_reason", "episodes_hash", "imported", "seconds")
_ENTRY_COLUMNS = [EntryRow.__table__.c[name] for name in Entry.model_fields]


class StoredEntry(NamedTuple):
    """An entry, with its result's summary."""

    id: int
    # The run, as name@number.
    origin: str
    current: bool
    entry: Entry
    result_key: str
    method_key: str
    method: Method
    # Equal for methods that differ in their training seed alone.
    recipe: str
    protocol_key: str
    protocol: Protocol
    episodes_key: str
    accuracy: float
    ci_episodes: float
    ci_data: float | None
    no_halves_reason: str | None
    episodes_hash: str
    imported: str | None
    seconds: float | None

    @property
    def seed(self) -> int | None:
        return self.method.training.seed if self.method.training else None

    def with_prompts(self, key: str) -> str:
        """Under other names or templates, one method is another row."""
        return key_of(key, self.protocol.prompts) if self.protocol.prompts else key


def recipe_of(method: Method) -> str:
    unseeded = {"training": method.training.model_copy(update={"seed": 0})} if method.training else {}
    return key_of(method.identity() | unseeded)


def of_sweep(session: Session, sweep_id: int) -> list[StoredEntry]:
    """The current entries, in the order of the sweep's table."""
    return _stored(session, (EntryRow.sweep_id == sweep_id) & EntryRow.current, EntryRow.position)


def of_protocols(session: Session, protocol_keys: Collection[str]) -> list[StoredEntry]:
    """From every sweep, replaced entries too, the oldest first."""
    return _stored(session, ResultRow.protocol_key.in_(protocol_keys))


def protocol_uses(session: Session) -> Sequence[Any]:
    """Each protocol under each name that entries give its data, with their results' count and newest id."""
    names = (ResultRow.protocol_key, EntryRow.dataset, EntryRow.role, EntryRow.pool)
    counts = (func.count(ResultRow.key.distinct()).label("results"), func.max(EntryRow.id).label("newest"))
    first = func.min(EntryRow.id).label("first")
    uses = select(*names, *counts, first).join_from(EntryRow, ResultRow).group_by(*names).subquery()
    query = select(uses, ProtocolRow.definition).join(ProtocolRow, ProtocolRow.key == uses.c.protocol_key)
    return session.execute(query.order_by(uses.c.first)).all()


def details(session: Session, result_keys: Collection[str]) -> dict[str, tuple[Scores, dict[str, float]]]:
    """Each result's scores and per-class accuracy."""
    keys = list(result_keys)
    found: dict[str, tuple[Scores, dict[str, float]]] = {}
    for first in range(0, len(keys), KEYS_PER_QUERY):
        wanted = ResultRow.key.in_(keys[first : first + KEYS_PER_QUERY])
        rows = session.execute(select(ResultRow.key, ResultRow.scores, ResultRow.per_class).where(wanted))
        found |= {key: (_unpack(scores), per_class) for key, scores, per_class in rows}
    return found


def count_looks(session: Session, pools: Collection[str]) -> dict[str, int]:
    """For each report pool, the winning trials scored on it, past ones and other sweeps' included."""
    counts = session.execute(
        select(ProtocolRow.pool, func.count(EntryRow.trial_id.distinct()))
        .join_from(EntryRow, ResultRow)
        .join(ProtocolRow)
        .where(
            EntryRow.selection.in_(list(REPORT_POOLS)), EntryRow.role == "target", ProtocolRow.pool.in_(pools)
        )
        .group_by(ProtocolRow.pool)
    )
    return {row[0]: row[1] for row in counts}


def faithfulness(session: Session, sweep_id: int) -> list[Artifact]:
    rows = session.execute(
        select(ArtifactRow.name, ArtifactRow.content)
        .filter_by(sweep_id=sweep_id, kind="faithfulness")
        .order_by(ArtifactRow.id)
    )
    return [Artifact("faithfulness", name, content) for name, content in rows if "table" in content]


def _stored(session: Session, wanted: ColumnElement[bool], *order: Any) -> list[StoredEntry]:
    fields = [cast(column, Text) if _is_json(column) else column for column in _ENTRY_COLUMNS]
    summary = [ResultRow.__table__.c[name] for name in _SUMMARY]
    query = select(
        *(EntryRow.id, SweepRow.name, SweepRow.run, EntryRow.current, ResultRow.key),
        *(
            MethodRow.key,
            cast(MethodRow.definition, Text),
            ProtocolRow.key,
            cast(ProtocolRow.definition, Text),
        ),
        *summary,
        *fields,
    )
    query = query.join_from(EntryRow, ResultRow).join(MethodRow).join(ProtocolRow).join(EntryRow.sweep)
    found = []
    for row in session.connection().execute(query.where(wanted).order_by(*order, EntryRow.id)):
        number, sweep, run, current, key, method_key, method, protocol_key, protocol, *rest = row
        entry = _entry(*rest[len(summary) :])
        what = (method_key, *_method(method), protocol_key, *_protocol(protocol))
        figures = dict(zip(_SUMMARY, rest, strict=False))
        found.append(StoredEntry(number, f"{sweep}@{run}", current, entry, key, *what, **figures))
    return found


def _is_json(column: Any) -> bool:
    return isinstance(column.type, JSON)


@lru_cache(maxsize=8192)
def _entry(*values: Any) -> Entry:
    pairs = zip(_ENTRY_COLUMNS, values, strict=True)
    return Entry(
        **{each.name: json.loads(value) if value and _is_json(each) else value for each, value in pairs}
    )


@lru_cache(maxsize=8192)
def _method(definition: str) -> tuple[Method, str]:
    method = Method.model_validate(json.loads(definition))
    return method, recipe_of(method)


@lru_cache(maxsize=1024)
def _protocol(definition: str) -> tuple[Protocol, str]:
    protocol = Protocol.model_validate(json.loads(definition))
    return protocol, protocol.episodes_key


def _unpack(content: bytes) -> Scores:
    return _unpack_again(content) if len(content) <= LARGEST_KEPT_BYTES else unpack_scores(content)

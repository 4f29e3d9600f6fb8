"""The lists of images that entries name."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.records.seen import NOTHING, Members, Seen, Use
from cdfsl_bench.store.tables import EntryRow, MembersRow, ResultRow


def save_seen(session: Session, seen: Seen) -> None:
    known = set(session.scalars(select(MembersRow.key).where(MembersRow.key.in_(list(seen.members)))))
    session.add_all(
        MembersRow(key=key, content=each.packed) for key, each in seen.members.items() if key not in known
    )
    session.flush()


def load_seen(session: Session, stored: Iterable[object]) -> Seen:
    """`stored` are uses, or what an entry's row holds of them."""
    uses = [Use.model_validate(each) for each in stored]
    wanted = MembersRow.key.in_({use.members for use in uses if use.members})
    rows = session.execute(select(MembersRow.key, MembersRow.content).where(wanted))
    return Seen.of(uses, {key: Members.unpack(content) for key, content in rows})


def searches_behind(session: Session, *method_keys: str) -> Seen:
    """What the searches saw that chose this method, so that typing a winner's settings does not hide them.

    A method that is also stored without any search, as a baseline is, owes nothing to one. Several keys stand
    for one method, without and with its metrics.
    """
    lists = session.scalars(
        select(EntryRow.seen).join(ResultRow).where(ResultRow.method_key.in_(method_keys))
    )
    searches = [[use for use in uses if use["by"] == "search"] for uses in lists]
    if not all(searches):
        return NOTHING
    return load_seen(session, (use for uses in searches for use in uses))

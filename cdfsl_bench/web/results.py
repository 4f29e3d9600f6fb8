"""One result's page."""

import shlex
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.stats.intervals import difference, estimate
from cdfsl_bench.store import browse
from cdfsl_bench.store.results import unpack_scores
from cdfsl_bench.store.tables import EntryRow
from cdfsl_bench.web.charts import axis_over
from cdfsl_bench.web.pages import MAX_ID, Id, Store, found, render_page

router = APIRouter()


@router.get("/results/{entry_id}")
def result_page(
    request: Request,
    session: Store,
    entry_id: Id,
    against: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None,
) -> HTMLResponse:
    entry = found(session.get(EntryRow, entry_id), f"Result {entry_id}")
    method = Method.model_validate(entry.result.method.definition)
    protocol = Protocol.model_validate(entry.result.protocol.definition)
    others = browse.comparable_entries(session, entry)
    if against is None and others:
        against = min(others, key=lambda other: _distance(entry, method, other)).id
    comparison = None
    if against is not None:
        other = found(session.get(EntryRow, against), f"Result {against}")
        comparison = _compare(entry, method, other)
    several = browse.count_methods_named(session, entry) > 1
    return render_page(
        request,
        "result.html",
        entry=entry,
        result=entry.result,
        method=method,
        protocol=protocol,
        command=map(shlex.quote, _command(entry, method, protocol, several)),
        per_class=dict(sorted(entry.result.per_class.items(), key=lambda item: item[1])),
        others=others,
        comparison=comparison,
    )


def _distance(entry: EntryRow, method: Method, other: Any) -> tuple[bool, ...]:
    """The default comparison is with the sweep's own baseline, trained with the same seed."""
    return (
        (other.sweep, other.run) != (entry.sweep.name, entry.sweep.run),
        other.name != "source-baseline",
        other.name != "pretrained",
        method.training is not None and str(other.seed) != str(method.training.seed),
    )


def _compare(entry: EntryRow, method: Method, other: EntryRow) -> dict[str, object]:
    if other.result.protocol_key != entry.result.protocol_key:
        raise InputError(
            "these two results were scored under different protocols, so their episodes cannot be paired. "
            "Choose one from the list on the result's page."
        )
    paired = difference(unpack_scores(entry.result.scores), unpack_scores(other.result.scores))
    change = estimate(paired)
    reach = abs(change.mean) + max(change.ci_data or 0, change.ci_episodes)
    theirs = Method.model_validate(other.result.method.definition)
    return {
        "other": other,
        "change": change,
        "axis": axis_over([-reach, reach]),
        "episodes": len(paired.episodes),
        "better": float((paired.episodes > 0).mean()),
        "worse": float((paired.episodes < 0).mean()),
        "same_kind": (theirs.transductive, bool(theirs.finetune))
        == (method.transductive, bool(method.finetune)),
    }


def _command(entry: EntryRow, method: Method, protocol: Protocol, several: bool) -> list[str]:
    """The arguments that score this result again. `several` says that its row stands for several methods."""
    data = Data.model_validate(entry.data)
    row = f"{entry.name}/{entry.dataset}" if several else entry.name
    options = {
        "--from": f"{browse.reference_of(entry.sweep)}:{row}",
        "--ways": protocol.ways,
        "--shots": protocol.shots,
        "--queries": protocol.queries,
        "--episodes": protocol.episodes,
        "--seed": protocol.seed,
        "--name": None if entry.dataset == data.data else entry.dataset,
        "--pool": "report" if entry.pool == "report" else None,
        "--query-shares": "dirichlet" if protocol.query_shares == "dirichlet" else None,
        "--split": data.split,
        "--reroot": data.reroot,
        "--training-seed": method.training.seed if several and method.training else None,
    }
    given = [str(word) for pair in options.items() if pair[1] is not None for word in pair]
    return ["cdfsl-bench", "evaluate", data.data, *given, *["--skip-damaged"] * data.skip_damaged]

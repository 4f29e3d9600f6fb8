"""The leaderboard's page and its downloads. Every choice of the reader's is in the address."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from sqlalchemy.orm import Session

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import ALL, Table, load_leaderboard, notes, render, verdicts
from cdfsl_bench.report.query.episode_sets import EpisodeSet, busiest, list_testbeds, strays, titles
from cdfsl_bench.report.query.load import load_store
from cdfsl_bench.store import browse
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.store.tables import SweepRow
from cdfsl_bench.web.pages import Store, found, render_page
from cdfsl_bench.web.table import arrange

# Of one sweep. Each result costs about a millisecond to read, pair and draw. Downloads have no limit.
MAX_RESULTS = 400
# Of each league on the whole store's board, until the reader asks for all.
BEST_ROWS = 20
MAX_STRAYS = 5
# The label, file suffix and media type of each export format.
DOWNLOADS = {
    "csv": ("CSV", "csv", "text/csv"),
    "json": ("JSON", "json", "application/json"),
    "markdown": ("Markdown", "md", "text/markdown"),
    "latex": ("LaTeX", "tex", "text/x-tex"),
}

router = APIRouter()


class Filters(BaseModel):
    sweep: str | None = None
    # For the whole store: a testbed's key.
    episodes: str | None = None
    rows: Literal["best", "all"] = "best"
    # For a sweep: ways and shots, such as 5x1.
    shape: str | None = None
    methods: list[str] = []
    datasets: list[str] = []
    against: str | None = None
    sort: str | None = None
    order: Literal["descending", "ascending"] = "descending"

    def query(self, **changes: Any) -> str:
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True), doseq=True)


@router.get("/")
def leaderboard_page(request: Request, session: Store, view: Annotated[Filters, Query()]) -> HTMLResponse:
    """An address with filters but no sweep is about the sweep that last changed."""
    sweeps = browse.sweeps_with_results(session)
    whole_store = view.sweep == ALL or bool(view.episodes) or view == Filters()
    if not sweeps and (whole_store or not view.sweep):
        return render_page(request, "empty.html", sweep=session.scalar(browse.sweeps_query().limit(1)))
    if whole_store:
        board, parts = _of_store(session, view)
    else:
        sweep = find_sweep(session, view.sweep) if view.sweep else sweeps[0]
        if not (entries := browse.outline_entries(session, sweep.id)):
            return render_page(request, "empty.html", sweep=sweep)
        board, parts = _of_sweep(session, view, sweep, entries)
    return render_page(
        request,
        "leaderboard.html",
        view=view,
        sweeps=sweeps,
        everything=ALL,
        board=board,
        table=arrange(board, view.sort, view.order == "ascending") if board.cells else None,
        notes=notes(board),
        verdicts=verdicts(board),
        downloads=DOWNLOADS,
        **parts,
    )


@router.get("/download/{format}")
def download(session: Store, format: str, view: Annotated[Filters, Query()]) -> Response:
    _, suffix, media_type = found(DOWNLOADS.get(format), f'the format "{format}"')
    chosen: dict[str, Any] = {"methods": view.methods, "against": view.against or None}
    if view.sweep == ALL:
        testbeds = list_testbeds(session)
        board, stem = load_store(session, testbeds, only=_testbed(testbeds, view), **chosen), "all-results"
    else:
        sweep = find_sweep(session, view.sweep or None)
        ids = [each.id for each in _filtered(browse.outline_entries(session, sweep.id), view)]
        board, stem = load_leaderboard(session, sweep, entry_ids=ids, **chosen), f"{sweep.name}-{sweep.run}"
    return Response(
        render(board, format),
        media_type=media_type,
        headers={"Content-Disposition": f"attachment; filename*=utf-8''{quote(f'{stem}.{suffix}', safe='')}"},
    )


def _of_store(session: Session, view: Filters) -> tuple[Table, dict[str, Any]]:
    testbeds = list_testbeds(session)
    testbed = _testbed(testbeds, view) or busiest(testbeds)
    view.sweep, view.episodes = ALL, testbed.key
    best = BEST_ROWS if view.rows == "best" else None
    board = load_store(
        session, testbeds, only=testbed, best=best, methods=view.methods, against=view.against or None
    )
    return board, {
        "sweep": None,
        "testbeds": titles(testbeds),
        "names": list(dict.fromkeys([*(row.name for row in board.offered), *view.methods])),
        "strays": strays(session, testbed, testbeds, MAX_STRAYS),
    }


def _testbed(testbeds: Sequence[EpisodeSet], view: Filters) -> EpisodeSet | None:
    if not view.episodes:
        return None
    return found(next((each for each in testbeds if each.key == view.episodes), None), "That protocol")


def _of_sweep(
    session: Session, view: Filters, sweep: SweepRow, entries: Sequence[Any]
) -> tuple[Table, dict[str, Any]]:
    view.sweep = browse.reference_of(sweep)
    shapes = {f"{ways}x{shots}": (ways, shots) for ways, shots in sorted({each[-2:] for each in entries})}
    view.shape = view.shape or ("5x5" if "5x5" in shapes else next(iter(shapes)))
    if view.shape not in shapes:
        raise InputError(
            f'{view.sweep} has no results of shape "{view.shape}". {suggest(view.shape, shapes)}'
        )
    ids = [each.id for each in _filtered(entries, view) if each[-2:] == shapes[view.shape]]
    board = load_leaderboard(session, sweep, against=view.against or None, entry_ids=ids[-MAX_RESULTS:])
    return board, {
        "sweep": sweep,
        "shapes": shapes,
        "names": list(dict.fromkeys(each.name for each in entries)),
        "datasets": list(dict.fromkeys(each.dataset for each in entries)),
        "left_out": max(0, len(ids) - MAX_RESULTS),
    }


def _filtered(entries: Sequence[Any], view: Filters) -> list[Any]:
    methods = _chosen(view.methods, [each.name for each in entries], "row")
    datasets = _chosen(view.datasets, [each.dataset for each in entries], "data set")
    return [each for each in entries if each.name in methods and each.dataset in datasets]


def _chosen(wanted: list[str], stored: list[str], what: str) -> set[str]:
    """Choosing none is choosing all."""
    known = dict.fromkeys(stored)
    for name in wanted:
        if name not in known:
            raise InputError(f'this sweep has no {what} "{name}". {suggest(name, known)}')
    return set(wanted or known)

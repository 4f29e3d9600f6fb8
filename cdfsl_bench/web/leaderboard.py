"""The leaderboard's page and its downloads. Every choice of the reader's is in the address."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import load_leaderboard, notes, render, verdicts
from cdfsl_bench.store import browse
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.web.pages import Store, found, render_page
from cdfsl_bench.web.table import arrange

# Each result costs about a millisecond to read, pair and draw. Downloads have no limit.
MAX_RESULTS = 400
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
    # Ways and shots, such as 5x1.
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
    sweeps = browse.sweeps_with_results(session)
    if not sweeps and not view.sweep:
        return render_page(request, "empty.html", sweep=session.scalar(browse.sweeps_query().limit(1)))
    sweep = find_sweep(session, view.sweep) if view.sweep else sweeps[0]
    view.sweep = browse.reference_of(sweep)
    entries = browse.outline_entries(session, sweep.id)
    if not entries:
        return render_page(request, "empty.html", sweep=sweep)

    shapes = {f"{ways}x{shots}": (ways, shots) for ways, shots in sorted({each[-2:] for each in entries})}
    view.shape = view.shape or ("5x5" if "5x5" in shapes else next(iter(shapes)))
    if view.shape not in shapes:
        raise InputError(
            f'{view.sweep} has no results of shape "{view.shape}". {suggest(view.shape, shapes)}'
        )
    ids = [each.id for each in _filtered(entries, view) if each[-2:] == shapes[view.shape]]
    board = load_leaderboard(session, sweep, against=view.against or None, entry_ids=ids[-MAX_RESULTS:])
    names = list(dict.fromkeys(each.name for each in entries))
    return render_page(
        request,
        "leaderboard.html",
        view=view,
        sweep=sweep,
        sweeps=sweeps,
        shapes=shapes,
        names=names,
        datasets=list(dict.fromkeys(each.dataset for each in entries)),
        baselines=list(dict.fromkeys([*names, *(row.label for row in board.rows), view.against or names[0]])),
        board=board,
        table=arrange(board, view.sort, view.order == "ascending") if board.cells else None,
        left_out=max(0, len(ids) - MAX_RESULTS),
        notes=notes(board),
        verdicts=verdicts(board),
        downloads=DOWNLOADS,
    )


@router.get("/download/{format}")
def download(session: Store, format: str, view: Annotated[Filters, Query()]) -> Response:
    _, suffix, media_type = found(DOWNLOADS.get(format), f'the format "{format}"')
    sweep = find_sweep(session, view.sweep or None)
    ids = [each.id for each in _filtered(browse.outline_entries(session, sweep.id), view)]
    board = load_leaderboard(
        session, sweep, methods=view.methods, against=view.against or None, entry_ids=ids
    )
    name = quote(f"{sweep.name}-{sweep.run}.{suffix}", safe="")
    return Response(
        render(board, format),
        media_type=media_type,
        headers={"Content-Disposition": f"attachment; filename*=utf-8''{name}"},
    )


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

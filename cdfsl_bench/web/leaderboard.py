"""The leaderboard's page and its downloads. Every choice of the reader's is in the address."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel
from sqlalchemy.orm import Session

from cdfsl_bench.charts import Plot
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import ALL, Table, View, ladders, load_table, notes, render, verdicts
from cdfsl_bench.report.charts.accuracies import cost_chart, shots_chart
from cdfsl_bench.report.charts.differences import difference_charts
from cdfsl_bench.report.charts.source_target import source_target_charts
from cdfsl_bench.report.query.episode_sets import EpisodeSet, busiest, incomparable, list_episode_sets, titles
from cdfsl_bench.report.query.view import USUAL
from cdfsl_bench.report.table.panels import Panel, panels
from cdfsl_bench.report.table.shots import FEWEST_COUNTS, ShotCurves, shot_curves
from cdfsl_bench.store import browse
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.web.pages import Store, found, render_page

# Of one sweep. Each result costs about a millisecond to read, pair and draw. Downloads have no limit.
MAX_RESULTS = 400
# Of each heading on the whole store's table, until the reader asks for all.
BEST_ROWS = 20
MAX_INCOMPARABLE = 8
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
    # For the whole store: a set of episodes's key.
    episodes: str | None = None
    rows: Literal["best", "all"] = "best"
    # For a sweep: ways and shots, such as 5x1.
    shape: str | None = None
    methods: list[str] = []
    datasets: list[str] = []
    against: str | None = None
    sort: str | None = None
    order: Literal["descending", "ascending"] = "descending"
    # Whether to show each row's size and time.
    cost: bool = False

    # A baseline and rows that were chosen on other episodes, and may have no result on these.
    keep: str | None = None
    keep_methods: list[str] = []

    def query(self, **changes: Any) -> str:
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True), doseq=True)

    def view(self) -> View:
        """The same for the page and for its downloads."""
        return View(
            sweeps=[self.sweep] if self.sweep else (),
            episodes=self.episodes or None,
            shape=self.shape or None,
            methods=self.methods,
            datasets=self.datasets,
            against=self.against or None,
            sort=self.sort or USUAL,
            ascending=self.order == "ascending",
        )


@router.get("/")
def leaderboard_page(request: Request, session: Store, filters: Annotated[Filters, Query()]) -> HTMLResponse:
    """An address with filters but no sweep is about the sweep that last changed."""
    sweeps = browse.sweeps_with_results(session)
    whole_store = filters.view().whole_store or filters == Filters()
    if not sweeps and (whole_store or not filters.sweep):
        return render_page(request, "empty.html", sweep=session.scalar(browse.sweeps_query().limit(1)))
    if whole_store:
        table, parts = _of_store(session, filters)
    else:
        sweep = find_sweep(session, filters.sweep) if filters.sweep else sweeps[0]
        if sweep not in sweeps:
            return render_page(request, "empty.html", sweep=sweep)
        filters.sweep = browse.reference_of(sweep)
        table = load_table(session, replace(filters.view(), shape=filters.shape or USUAL, newest=MAX_RESULTS))
        filters.shape, parts = table.offer.shape, {"sweep": sweep}
    panel = next(panels(table), None)
    return render_page(
        request,
        "leaderboard.html",
        view=filters,
        sweeps=sweeps,
        everything=ALL,
        table=table,
        panel=panel,
        differences=difference_charts(panel, table.baseline) if panel else [],
        source_target=_source_target(table, panel) if panel else None,
        by_shots=_by_shots(session, filters, table),
        costs=[chart for column in table.columns if (chart := cost_chart(table, column))]
        if filters.cost
        else [],
        notes=notes(table),
        verdicts=verdicts(table),
        ladders=ladders(table),
        downloads=DOWNLOADS,
        **parts,
    )


@router.get("/download/{format}")
def download(session: Store, format: str, filters: Annotated[Filters, Query()]) -> Response:
    _, suffix, media_type = found(DOWNLOADS.get(format), f'the format "{format}"')
    if filters.episodes:
        _episode_set(list_episode_sets(session), filters.episodes)
    table = load_table(session, filters.view())
    stem = "all-results" if table.scope == "store" else table.title.replace("@", "-")
    return Response(
        render(table, format),
        media_type=media_type,
        headers={"Content-Disposition": f"attachment; filename*=utf-8''{quote(f'{stem}.{suffix}', safe='')}"},
    )


def _by_shots(session: Session, filters: Filters, shown: Table) -> list[tuple[ShotCurves, Plot]]:
    """A sweep's page has one shape's results, so the others are read only where there may be a curve."""
    if shown.scope == "store" or len(shown.offer.shapes) < FEWEST_COUNTS or not shown.columns:
        return []
    table = load_table(session, replace(filters.view(), shape=None, newest=MAX_RESULTS))
    ways = shown.columns[0].protocol.shape.ways_title
    return [
        (each, shots_chart(table, each)) for each in shot_curves(table) if each.title.endswith(f" {ways}")
    ]


def _source_target(table: Table, panel: Panel) -> Plot | None:
    """With the target that the panel is sorted by, or else the average, or else the first."""
    charts = source_target_charts(table, panel)
    return next((charts[key] for key in (panel.sort, "average", *charts) if key in charts), None)


def _of_store(session: Session, filters: Filters) -> tuple[Table, dict[str, Any]]:
    episode_sets = list_episode_sets(session)
    here = _episode_set(episode_sets, filters.episodes) if filters.episodes else busiest(episode_sets)
    filters.sweep, filters.episodes, filters.shape = ALL, here.key, None
    lost_baseline, lost_methods = filters.keep, filters.keep_methods
    filters.keep, filters.keep_methods = None, []
    if lost_methods:
        known = load_table(session, View(episodes=here.key, best=1), episode_sets).offer.addresses
        filters.methods += [each for each in lost_methods if each in known]
        lost_methods = [each for each in lost_methods if each not in known]
    view, table = replace(filters.view(), best=BEST_ROWS if filters.rows == "best" else None), None
    if lost_baseline:
        # Here it may name no row, or several.
        with suppress(InputError):
            table = load_table(session, replace(view, against=lost_baseline), episode_sets)
            filters.against, lost_baseline = lost_baseline, None
    others = incomparable(session, here, episode_sets)
    return table or load_table(session, view, episode_sets), {
        "sweep": None,
        "episode_sets": titles(episode_sets),
        "lost_baseline": lost_baseline,
        "lost_methods": lost_methods,
        "incomparable": others[:MAX_INCOMPARABLE],
        "more_incomparable": Counter(each.episodes_key for each in others[MAX_INCOMPARABLE:]),
    }


def _episode_set(episode_sets: list[EpisodeSet], key: str) -> EpisodeSet:
    return found(next((each for each in episode_sets if each.key == key), None), "That protocol")

"""The list of sweeps, and one sweep's page."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy.orm import Session

from cdfsl_bench.charts import Bars, Chart
from cdfsl_bench.records.describing import plugins_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.spec import SearchSpec
from cdfsl_bench.report import View, load_table
from cdfsl_bench.report.charts.curves import curve_chart
from cdfsl_bench.report.charts.temperatures import temperature_chart
from cdfsl_bench.report.search.params import besides_tau, tau_of_params
from cdfsl_bench.report.table.curves import Curve, curves
from cdfsl_bench.store import browse
from cdfsl_bench.store.sweeps import find_sweep, list_trainings
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, SweepRow, TrialRow
from cdfsl_bench.web.artifacts import group_runs
from cdfsl_bench.web.importance import Importance
from cdfsl_bench.web.pages import PageNumber, Store, found, render_page
from cdfsl_bench.web.study import StudySummary, summarize_study
from cdfsl_bench.web.trainings import arrange_trainings
from cdfsl_bench.web.trials import TrialOrder, page_of_trials

SWEEPS_A_PAGE = 50
MAX_FAILURES = 10

router = APIRouter()


@dataclass(frozen=True)
class Winner:
    """A winning trial on one data set. `by_shots` holds an entry's id and the mean over training seeds."""

    trial: TrialRow
    entry: EntryRow
    accuracy: float
    by_shots: dict[int, tuple[int, float]]


@dataclass(frozen=True)
class Leader:
    """The settings of a study's winner or, until there is one, of its best trial."""

    is_winner: bool
    number: int
    tau: dict[int, Any]
    others: dict[str, Any]

    @property
    def chart(self) -> Chart | None:
        return temperature_chart(self.tau) if self.tau else None


@router.get("/sweeps")
def sweeps_page(request: Request, session: Store, page: PageNumber = 1) -> HTMLResponse:
    rows, total = browse.page_of(session, browse.sweeps_query(), SWEEPS_A_PAGE, (page - 1) * SWEEPS_A_PAGE)
    if not total:
        return render_page(request, "empty.html", sweep=None)
    sweeps = [sweep for (sweep,) in rows]
    ids = [sweep.id for sweep in sweeps]
    return render_page(
        request,
        "sweeps.html",
        sweeps=sweeps,
        trials=browse.count_trials(session, ids),
        results=browse.count_results(session, ids),
        page=page,
        last=math.ceil(total / SWEEPS_A_PAGE),
    )


@router.get("/sweeps/{reference:path}")
def sweep_page(
    request: Request, session: Store, reference: str, view: Annotated[TrialOrder, Query()]
) -> HTMLResponse:
    sweep = _find(session, reference)
    trainings = list_trainings(session, sweep.id)
    asking = (study for each in trainings for study in each.studies)
    studies = sorted({*browse.list_studies(session, sweep.id), *asking})
    if view.study is not None:
        found(view.study if view.study in studies else None, f'The study "{view.study}"')
    name = view.study or next(iter(studies), "")
    search = {key: SearchSpec.model_fields[key].default for key in ("sampler", "objective")}
    search |= sweep.spec.get("search") or {}
    by_accuracy = search["objective"] == "accuracy"
    score_title = "search accuracy (%)" if by_accuracy else f"search {search['objective']}"
    score_format = "{:.2f}" if by_accuracy else "{:.3f}"
    summary = summarize_study(session, sweep.id, name, sweep.spec, search["sampler"], score_title)
    winners = [
        _winner(trial, entries) for (trial, _), entries in browse.list_winners(session, sweep.id).items()
    ]
    winner = next((each for each in winners if each.trial.study == name), None)
    finalist = (
        browse.best_finalist(session, sweep.id, name) if search.get("finalists") and not winner else None
    )
    needed_by = browse.rows_by_weights(session, sweep.id) if search.get("scheduler") else None
    runs = group_runs(session.execute(browse.artifacts_query().where(ArtifactRow.sweep_id == sweep.id)))
    return render_page(
        request,
        "sweep.html",
        sweep=sweep,
        view=view,
        objective=search["objective"],
        score_title=score_title,
        score_format=score_format,
        ray_dashboard=sweep.ray_dashboard and _web_address(sweep.ray_dashboard),
        states=browse.count_trials(session, [sweep.id])[sweep.id],
        results=browse.count_results(session, [sweep.id])[sweep.id],
        winners=sorted(winners, key=lambda winner: winner.entry.role == "source"),
        curves=_curves(session, sweep),
        studies=studies,
        study_name=name,
        study=summary,
        importance_bars=summary and _importance_bars(summary.importance, score_format),
        leader=summary and _leader(summary, winner, finalist),
        trials=page_of_trials(session, sweep.id, name, view),
        trainings=arrange_trainings(trainings, name, view.trainings_page, needed_by),
        training_names={each.weights_key: each.name for each in trainings},
        failures=browse.list_failures(session, sweep.id, name, MAX_FAILURES),
        max_failures=MAX_FAILURES,
        runs={
            kind: [run for run in runs if run.exhibits[0].artifact.kind == kind]
            for kind in ("faithfulness", "overlay", "analysis")
        },
    )


def _find(session: Session, reference: str) -> SweepRow:
    """By id, or else as `name` or `name@run`."""
    is_id = reference.isascii() and reference.isdigit() and len(reference) < 10
    if is_id and (sweep := session.get(SweepRow, int(reference))):
        return sweep
    try:
        return find_sweep(session, reference or None)
    except InputError as error:
        raise HTTPException(404, f"Sweep {reference} was not found." if is_id else str(error)) from None


def _winner(trial: TrialRow, entries: list[EntryRow]) -> Winner:
    seeds = defaultdict(list)
    for entry in entries:
        seeds[entry.result.protocol.definition["shots"]].append(entry)
    by_shots = {
        shots: (same[0].id, fmean(entry.result.accuracy for entry in same))
        for shots, same in sorted(seeds.items())
    }
    return Winner(trial, entries[0], fmean(accuracy for _, accuracy in by_shots.values()), by_shots)


def _curves(session: Session, sweep: SweepRow) -> list[tuple[Curve, list[Chart]]]:
    ids = browse.varied_entries(session, sweep.id)
    if not ids:
        return []
    table = load_table(session, View([browse.reference_of(sweep)], entry_ids=ids))
    return [(curve, [curve_chart(curve, column) for column in curve.points]) for curve in curves(table)]


def _importance_bars(importance: Importance, score_format: str) -> Bars:
    if importance.in_score_units:
        return Bars(importance.values, max(importance.values.values(), default=0) or 1, score_format)
    return Bars(importance.values, 1, "{:.1%}")


def _leader(study: StudySummary, winner: Winner | None, finalist: TrialRow | None) -> Leader:
    trial = winner.trial if winner else finalist
    number, params = (trial.number, trial.params) if trial else (study.best_number, study.best_params)
    tau, others = tau_of_params(params), besides_tau(params)
    if winner:
        # The stored method also has the temperatures and plug-ins that the sweep file fixed.
        method = Method.model_validate(winner.entry.result.method.definition)
        if tau or method.adjustment.tau:
            tau = dict.fromkeys(range(method.backbone.depth), 1.0) | method.adjustment.tau
        plugins = plugins_of(method)
        others = {
            name: each for name, each in others.items() if name.partition(".")[0] not in plugins
        } | plugins
    return Leader(winner is not None, number, tau, others)


def _web_address(address: str) -> str:
    """Ray gives host and port alone. Whatever is stored, the link can only be to a web page."""
    return address if address.startswith(("http://", "https://")) else f"http://{address}"

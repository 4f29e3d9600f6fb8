"""The list of sweeps, and one sweep's page."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from cdfsl_bench.records.method import Method
from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, SweepRow, TrialRow
from cdfsl_bench.web.pages import Id, PageNumber, Store, found, render_page
from cdfsl_bench.web.study import StudySummary, load_study, tau_of_params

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
    tau: dict[int, float]
    others: dict[str, Any]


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


@router.get("/sweeps/{sweep_id}")
def sweep_page(request: Request, session: Store, sweep_id: Id, study: str | None = None) -> HTMLResponse:
    sweep = found(session.get(SweepRow, sweep_id), f"Sweep {sweep_id}")
    studies = browse.list_studies(session, sweep_id)
    if study is not None:
        found(study if study in studies else None, f'The study "{study}"')
    name = study or next(iter(studies), "")
    summary = load_study(session, sweep_id, name)
    winners = [
        _winner(trial, entries) for (trial, _), entries in browse.list_winners(session, sweep_id).items()
    ]
    artifacts = browse.artifacts_query().where(ArtifactRow.sweep_id == sweep_id)
    return render_page(
        request,
        "sweep.html",
        sweep=sweep,
        objective=(sweep.spec.get("search") or {}).get("objective", "accuracy"),
        ray_dashboard=sweep.ray_dashboard and _web_address(sweep.ray_dashboard),
        states=browse.count_trials(session, [sweep_id])[sweep_id],
        results=browse.count_results(session, [sweep_id])[sweep_id],
        winners=sorted(winners, key=lambda winner: winner.entry.role == "source"),
        studies=studies,
        study_name=name,
        study=summary,
        leader=summary
        and _leader(summary, next((each for each in winners if each.trial.study == name), None)),
        failures=browse.list_failures(session, sweep_id, name, MAX_FAILURES),
        max_failures=MAX_FAILURES,
        artifacts=session.execute(artifacts.order_by(ArtifactRow.id)).all(),
    )


def _winner(trial: TrialRow, entries: list[EntryRow]) -> Winner:
    seeds = defaultdict(list)
    for entry in entries:
        seeds[entry.result.protocol.definition["shots"]].append(entry)
    by_shots = {
        shots: (same[0].id, fmean(entry.result.accuracy for entry in same))
        for shots, same in sorted(seeds.items())
    }
    return Winner(trial, entries[0], fmean(accuracy for _, accuracy in by_shots.values()), by_shots)


def _leader(study: StudySummary, winner: Winner | None) -> Leader:
    params = winner.trial.params if winner else study.best_params
    others = {name: value for name, value in params.items() if not name.startswith("tau.")}
    if winner is None:
        return Leader(False, tau_of_params(params), others)
    # The stored method also has the temperatures that the sweep file fixed.
    method = Method.model_validate(winner.entry.result.method.definition)
    return Leader(
        True, {block: method.adjustment.at(block)[0] for block in range(method.backbone.depth)}, others
    )


def _web_address(address: str) -> str:
    """Ray gives host and port alone. Whatever is stored, the link can only be to a web page."""
    return address if address.startswith(("http://", "https://")) else f"http://{address}"

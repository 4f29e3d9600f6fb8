"""The read-only JSON API, and the health route."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, computed_field
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.result import Epoch
from cdfsl_bench.records.text import trial_name
from cdfsl_bench.report import ALL, View, load_table, records
from cdfsl_bench.store import browse
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.store.tables import SweepRow
from cdfsl_bench.web.pages import MAX_ID, Store

MAX_LIMIT = 1000

T = TypeVar("T")
SweepName = Annotated[
    str | None, Query(description="`name` or `name@run`. By default, the sweep that last changed.")
]

router = APIRouter()


class ResultRecord(BaseModel):
    """As `cdfsl-bench results --format json` prints it. Accuracy is in percent, intervals are 95% half-widths."""

    model_config = ConfigDict(extra="allow")

    method: str
    dataset: str
    ways: int | Literal["all"]
    shots: int
    queries: int | Literal["all"]
    episodes: int
    episodes_hash: str
    accuracy: float
    ci_episodes: float
    ci_data: float | None
    selection: str | None
    delta: float | None
    delta_ci: float | None
    delta_ci_episodes: float | None


class FaithfulnessRecord(BaseModel):
    """A row of a faithfulness sweep's table, measured on images that its search never saw."""

    model_config = ConfigDict(extra="allow")

    table: str


class SweepRecord(BaseModel):
    name: str
    run: int
    status: str = Field(description="running, waiting, stalled, finished, interrupted or failed.")
    trials: int = Field(description="Trials asked for, over all studies.")
    created: datetime
    updated: datetime


class TrialRecord(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    study: str
    number: int
    state: str = Field(description="waiting, running, interrupted, complete, pruned or failed.")
    winner: bool = False
    params: dict[str, Any]
    score: float | None = Field(description="On the search pool.")
    early_score: float | None = Field(description="On the part of the search pool that pruning looks at.")
    final_score: float | None = Field(description="On the finalists' fresh images.")
    training: str | None = Field(description="The `weights_key` of the training that it ran on.")
    error: str | None = Field(description="Why it failed, or why its training left it pruned.")
    seconds: float | None

    @computed_field(description="As the sweep's page and the Ray dashboard show it.")
    def name(self) -> str:
        return trial_name(self.study, self.number)


class TrainingRecord(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    name: str = Field(description="As the sweep's page and the Ray dashboard show it.")
    weights_key: str
    seed: int
    settings: dict[str, Any] = Field(description="Its training, backbone and hook options.")
    state: str = Field(description="waiting, running, interrupted, complete, stopped, diverged or failed.")
    epochs: int = Field(description="How many it is to have.")
    figures: list[Epoch] = Field(description="For each that it has had. `accuracy` is in percent, by study.")
    studies: list[str] = Field(description="The studies that asked for it.")
    stopped_for: list[str] = Field(description="Those of them whose scheduler gave it up.")
    error: str | None


@dataclass
class Paging:
    request: Request
    response: Response
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = MAX_LIMIT
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0

    def answer(self, items: Sequence[T], total: int, **pinned: str) -> Sequence[T]:
        """`pinned` keeps the next page on the same run, whichever sweep has changed since."""
        self.response.headers["X-Total-Count"] = str(total)
        if self.offset + self.limit < total:
            following = self.request.url.include_query_params(offset=self.offset + self.limit, **pinned)
            self.response.headers["Link"] = f'<{following}>; rel="next"'
        return items


Page = Annotated[Paging, Depends()]
PAGED: dict[int | str, dict[str, Any]] = {
    200: {
        "headers": {
            "X-Total-Count": {"description": "Records on all pages.", "schema": {"type": "integer"}},
            "Link": {"description": "The next page, if there is one.", "schema": {"type": "string"}},
        }
    }
}


@router.get("/api/v1/results", response_model=list[ResultRecord | FaithfulnessRecord], responses=PAGED)
def results(
    session: Store,
    page: Page,
    sweep: SweepName = None,
    against: Annotated[str | None, Query(description="The row that `delta` is against.")] = None,
) -> Any:
    """A sweep's leaderboard: a record for each method, data set and protocol. `sweep=@all` is the whole store."""
    run = None if sweep == ALL else _named(session, sweep)
    reference = browse.reference_of(run) if run else ALL
    found = records(load_table(session, View([reference], against=against)))
    return page.answer(found[page.offset : page.offset + page.limit], len(found), sweep=reference)


@router.get("/api/v1/sweeps", responses=PAGED)
def sweeps(session: Store, page: Page) -> Sequence[SweepRecord]:
    """Every run of every sweep, the newest first."""
    rows, total = browse.page_of(session, browse.sweeps_query(), page.limit, page.offset)
    found = [
        SweepRecord(
            name=run.name,
            run=run.run,
            status=browse.status_of(run),
            trials=run.trials,
            created=run.created.replace(tzinfo=UTC),
            updated=run.updated.replace(tzinfo=UTC),
        )
        for (run,) in rows
    ]
    return page.answer(found, total)


@router.get("/api/v1/trials", responses=PAGED)
def trials(
    session: Store,
    page: Page,
    sweep: SweepName = None,
    state: Literal["waiting", "running", "interrupted", "complete", "pruned", "failed"] | None = None,
) -> Sequence[TrialRecord]:
    """A sweep's trials, by study and number."""
    run = _named(session, sweep)
    if run is None:
        return page.answer([], 0)
    shown = browse.trial_state(run)
    query = browse.trials_query(run.id).add_columns(shown)
    rows, total = browse.page_of(
        session, query.where(shown == state) if state else query, page.limit, page.offset
    )
    winners = {trial.id for trial, _ in browse.list_winners(session, run.id)}
    found = [
        TrialRecord.model_validate(trial).model_copy(
            update={"state": its_state, "winner": trial.id in winners}
        )
        for trial, its_state in rows
    ]
    return page.answer(found, total, sweep=browse.reference_of(run))


@router.get("/api/v1/trainings", responses=PAGED)
def trainings(session: Store, page: Page, sweep: SweepName = None) -> Sequence[TrainingRecord]:
    """A sweep's trainings, in the order in which they were asked for."""
    run = _named(session, sweep)
    if run is None:
        return page.answer([], 0)
    rows, total = browse.page_of(session, browse.trainings_query(run.id), page.limit, page.offset)
    found = [TrainingRecord.model_validate(training) for (training,) in rows]
    for each in found:
        if each.state in ("waiting", "running") and not browse.is_live(run):
            each.state = "interrupted"
    return page.answer(found, total, sweep=browse.reference_of(run))


@router.get("/health")
def health(session: Store) -> dict[str, str]:
    """200 while the database answers, else 503."""
    session.execute(select(SweepRow.id).limit(1))
    return {"status": "ok"}


@router.get("/stamp", include_in_schema=False)
def stamp(session: Store) -> str:
    """What open pages ask for, to learn whether the store has changed."""
    return browse.stamp(session)


def _named(session: Session, reference: str | None) -> SweepRow | None:
    """None for an empty store."""
    try:
        return find_sweep(session, reference)
    except InputError as error:
        if reference is None:
            return None
        raise HTTPException(404, str(error)) from None

"""A study's table of trials, a page at a time and in the reader's order."""

import math
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from cdfsl_bench.report.search.params import describe_params
from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import TrialRow

TRIALS_A_PAGE = 20


class TrialOrder(BaseModel):
    study: str | None = None
    sort: Literal["number", "state", "score", "final_score", "seconds"] = "score"
    order: Literal["descending", "ascending"] = "descending"
    page: int = Field(1, ge=1, le=1_000_000)
    trainings_page: int = Field(1, ge=1, le=1_000_000)

    def query(self, **changes: Any) -> str:
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


@dataclass(frozen=True)
class TrialPage:
    # Each with its settings.
    rows: list[tuple[TrialRow, str]]
    last: int


def page_of_trials(session: Session, sweep_id: int, study: str, view: TrialOrder) -> TrialPage:
    """Trials without the sorted figure come last either way."""
    column = getattr(TrialRow, view.sort)
    order = column.desc() if view.order == "descending" else column.asc()
    query = browse.trials_query(sweep_id).filter_by(study=study).order_by(None)
    query = query.order_by(column.is_(None), order, TrialRow.number)
    rows, total = browse.page_of(session, query, TRIALS_A_PAGE, (view.page - 1) * TRIALS_A_PAGE)
    return TrialPage(
        [(trial, describe_params(trial.params)) for (trial,) in rows], math.ceil(total / TRIALS_A_PAGE)
    )

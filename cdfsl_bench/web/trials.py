"""A study's table of trials, a page at a time and in the reader's order."""

import math
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from cdfsl_bench.report.labels import settings
from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.web.importance import in_effect
from cdfsl_bench.web.study import tau_of_params

TRIALS_A_PAGE = 20


class TrialOrder(BaseModel):
    study: str | None = None
    sort: Literal["number", "state", "score", "final_score", "seconds"] = "score"
    order: Literal["descending", "ascending"] = "descending"
    page: int = Field(1, ge=1, le=1_000_000)

    def query(self, **changes: Any) -> str:
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


@dataclass(frozen=True)
class TrialPage:
    # Each with its settings.
    rows: list[tuple[TrialRow, str]]
    last: int


def load_trials(session: Session, sweep_id: int, study: str, view: TrialOrder) -> TrialPage:
    """Trials without the sorted figure come last either way."""
    column = getattr(TrialRow, view.sort)
    order = column.desc() if view.order == "descending" else column.asc()
    query = browse.trials_query(sweep_id).filter_by(study=study).order_by(None)
    query = query.order_by(column.is_(None), order, TrialRow.number)
    rows, total = browse.page_of(session, query, TRIALS_A_PAGE, (view.page - 1) * TRIALS_A_PAGE)
    return TrialPage(
        [(trial, _settings(trial.params)) for (trial,) in rows], math.ceil(total / TRIALS_A_PAGE)
    )


def _settings(params: dict[str, Any]) -> str:
    tau = {block: value for block, value in tau_of_params(params).items() if value != 1}
    others = {name: value for name, value in in_effect(params).items() if not name.startswith("tau.")}
    return settings(({"tau": tau} if tau else {}) | others) or "every tau at 1"

"""What every route shares: the store, the templates and their filters."""

import shlex
from collections.abc import Iterator, Mapping
from datetime import datetime
from importlib import resources
from typing import Annotated, Any, TypeVar

import jinja2
from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy.orm import Session

from cdfsl_bench.charts import tone_of
from cdfsl_bench.records.text import trial_name
from cdfsl_bench.report.table.labels import cost_facts
from cdfsl_bench.report.table.notes import explain_selection
from cdfsl_bench.report.table.panels import stored_rows
from cdfsl_bench.store import browse
from cdfsl_bench.web.directions import isolated
from cdfsl_bench.web.letters import place_letters
from cdfsl_bench.web.paths import dots_path, lane_path, line_path, steps_path

FILES = resources.files("cdfsl_bench.dashboards")
# The largest whole number that every database takes.
MAX_ID = 2**31 - 1

T = TypeVar("T")


def _session(request: Request) -> Iterator[Session]:
    with request.app.state.database.read() as session:
        yield session


Store = Annotated[Session, Depends(_session)]
Id = Annotated[int, Path(ge=0, le=MAX_ID)]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]


def found(row: T | None, what: str) -> T:
    if row is None:
        raise HTTPException(404, f"{what} was not found.")
    return row


def plain(value: Any) -> str:
    """A stored value as a reader would write it."""
    match value:
        case None | {} if not value:
            return "none"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M} UTC"
        case list() | tuple():
            return f"[{', '.join(map(plain, value))}]"
        case Mapping():
            return "{" + ", ".join(f"{name}: {plain(each)}" for name, each in value.items()) + "}"
    return str(value)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


@jinja2.pass_context
def _without_database(context: jinja2.runtime.Context, message: str) -> str:
    """A driver's error may name the database, which a page's readers need not know."""
    return message.replace(str(context["request"].app.state.database), "the database")


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(str(FILES / "templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"zip": zip, "cost_facts": cost_facts}
_templates.filters |= {
    "plain": plain,
    "signed": lambda value: f"{value:+z.2f}".replace("-", "−"),
    "spread": lambda half_width: "±n/a" if half_width is None else f"±{half_width:.2f}",
    "verdict": tone_of,
    "thousands": "{:,}".format,
    "explain_selection": explain_selection,
    "stored_rows": stored_rows,
    "trial_name": trial_name,
    "place_letters": place_letters,
    "dots_path": dots_path,
    "lane_path": lane_path,
    "line_path": line_path,
    "steps_path": steps_path,
    "quoted": shlex.quote,
    "flatten": flatten,
    "isolated": isolated,
    "without_database": _without_database,
    "status": browse.status_of,
    "reference": browse.reference_of,
}


def render_page(request: Request, template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(request=request, **values), status_code)

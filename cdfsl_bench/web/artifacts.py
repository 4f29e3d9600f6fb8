"""Stored analyses, grouped by the run that made them, and the pictures of every artifact."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import ArtifactRow
from cdfsl_bench.web.pages import Id, PageNumber, Store, found, render_page

RUNS_A_PAGE = 10
TITLES = {
    "similarity": "Domain similarity",
    "attention-cls": "CLS attention",
    "activation-cls": "CLS activation",
    "ablation": "Last-block ablation",
    "tau": "One block's temperature",
    "compared": "Rows compared",
    "claims": "The paper's claims",
}

router = APIRouter()


@dataclass(frozen=True)
class Exhibit:
    artifact: ArtifactRow
    has_picture: bool

    @property
    def title(self) -> str:
        name = self.artifact.name
        if self.artifact.kind == "analysis":
            name = name.rpartition("/")[2] if _run_of(self.artifact)[2] else name
            return TITLES.get(name) or name[:1].upper() + name[1:].replace("-", " ")
        return f"Faithfulness on {name}" if self.artifact.kind == "faithfulness" else name


@dataclass(frozen=True)
class AnalysisRun:
    """What one `analyze` command, or one sweep's report, stored, in the order in which it was made."""

    exhibits: list[Exhibit]

    @property
    def title(self) -> str:
        """The data sets, from the first table, and the setting, with which every caption ends."""
        first = self.exhibits[0].artifact
        if first.kind != "analysis" or len(self.exhibits) == 1:
            return ", ".join(each.title for each in self.exhibits)
        captions = (reversed(each.artifact.content.get("caption", "").split(". ")) for each in self.exhibits)
        shared = [
            each[0] for each in takewhile(lambda each: len(set(each)) == 1, zip(*captions, strict=False))
        ]
        datasets = ", ".join(str(row[0]) for row in first.content.get("table", {}).get("rows", ()))
        return ": ".join(filter(None, [datasets, ". ".join(reversed(shared)).rstrip(".")])) or "Analysis"


def group_runs(artifacts: Iterable[Any]) -> list[AnalysisRun]:
    """From rows of `browse.artifacts_query`, the newest run first."""
    runs = defaultdict(list)
    for artifact, has_picture in sorted(artifacts, key=lambda row: row[0].id):
        runs[_run_of(artifact)].append(Exhibit(artifact, has_picture))
    return [AnalysisRun(exhibits) for exhibits in reversed(runs.values())]


def _run_of(artifact: Any) -> tuple[int | None, str, str]:
    """An analysis is named KEY/FINDING, where KEY stands for its method and data."""
    key, _, finding = artifact.name.partition("/")
    return (
        artifact.sweep_id,
        artifact.kind,
        key if artifact.kind == "analysis" and key.isalnum() and finding else "",
    )


@router.get("/analyses")
def analyses_page(request: Request, session: Store, page: PageNumber = 1) -> HTMLResponse:
    names = select(ArtifactRow.id, ArtifactRow.sweep_id, ArtifactRow.kind, ArtifactRow.name)
    runs = defaultdict(list)
    for each in session.execute(names.where(ArtifactRow.kind != "overlay").order_by(ArtifactRow.id.desc())):
        runs[_run_of(each)].append(each.id)
    ids = [each for run in list(runs.values())[(page - 1) * RUNS_A_PAGE : page * RUNS_A_PAGE] for each in run]
    shown = group_runs(session.execute(browse.artifacts_query().where(ArtifactRow.id.in_(ids))))
    return render_page(
        request, "analyses.html", runs=shown, page=page, last=math.ceil(len(runs) / RUNS_A_PAGE)
    )


@router.get("/artifacts/{artifact_id}.png")
def picture(session: Store, artifact_id: Id) -> Response:
    png = session.scalar(select(ArtifactRow.png).filter_by(id=artifact_id))
    return Response(found(png, f"Picture {artifact_id}"), media_type="image/png")

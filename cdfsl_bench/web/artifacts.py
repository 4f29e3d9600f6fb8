"""Stored analyses, and the pictures of every artifact."""

import math

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from cdfsl_bench.store import browse
from cdfsl_bench.store.tables import ArtifactRow
from cdfsl_bench.web.pages import Id, PageNumber, Store, found, render_page

ANALYSES_A_PAGE = 20

router = APIRouter()


@router.get("/analyses")
def analyses_page(request: Request, session: Store, page: PageNumber = 1) -> HTMLResponse:
    query = browse.artifacts_query().where(ArtifactRow.kind != "overlay").order_by(ArtifactRow.id.desc())
    artifacts, total = browse.page_of(session, query, ANALYSES_A_PAGE, (page - 1) * ANALYSES_A_PAGE)
    return render_page(
        request, "analyses.html", artifacts=artifacts, page=page, last=math.ceil(total / ANALYSES_A_PAGE)
    )


@router.get("/artifacts/{artifact_id}.png")
def picture(session: Store, artifact_id: Id) -> Response:
    png = session.scalar(select(ArtifactRow.png).filter_by(id=artifact_id))
    return Response(found(png, f"Picture {artifact_id}"), media_type="image/png")

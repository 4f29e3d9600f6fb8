"""The application of `label`: one page, and what it asks for. Its addresses are relative, so a token can lead them."""

import secrets
import tempfile
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from cdfsl_bench.labels.sheet import Sheet, open_sheet
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report.writers.records import rows_to_csv
from cdfsl_bench.web.app import HEADERS
from cdfsl_bench.web.pages import FILES, found, render_page

if TYPE_CHECKING:
    from cdfsl_bench.labels.desk import Desk

SMALL, LARGE = 320, 1280
MOST_REQUEST_BYTES = 2**16
# No other site may frame the page, show its pictures, or learn its token from a link.
PRIVATE = {
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}

State = dict[str, Any]
Text = Annotated[str, Body(embed=True)]
OptionalText = Annotated[str | None, Body(embed=True)]


def create_labelling_app(desk: "Desk", hosts: Sequence[str], token: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    prefix = f"/{token}" if token else ""
    for router in (_changes(desk), _views(desk)):
        app.include_router(router, prefix=prefix)
    app.mount(f"{prefix}/static", StaticFiles(directory=str(FILES / "static")))
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"detail": str(error)}, 400))
    app.add_exception_handler(OSError, _explain_disk)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_REQUEST_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        first = request.scope["path"].split("/")[1]
        if token and not secrets.compare_digest(first.encode(errors="replace"), token.encode()):
            response: Response = JSONResponse({"detail": "Use the whole address that `label` printed."}, 403)
        elif request.method != "GET" and not _is_from_our_page(request):
            response = JSONResponse({"detail": "Only this server's own page may change labels."}, 403)
        else:
            response = await answer(request)
        response.headers.update(HEADERS | PRIVATE)
        return response

    return app


def _is_from_our_page(request: Request) -> bool:
    """A browser names the sender, and lets another site send JSON only with a leave that we never give."""
    origin, host = request.headers.get("origin"), request.headers.get("host")
    is_json = request.headers.get("content-type", "").startswith("application/json")
    return is_json and (origin is None or urlsplit(origin).netloc == host)


def _explain_disk(_request: Request, error: Exception) -> Response:
    cause = getattr(error, "strerror", None) or error
    message = f"Nothing was saved: {cause}. If a spreadsheet has the table open, close it, and try again."
    return JSONResponse({"detail": message}, 503)


def _changes(desk: "Desk") -> APIRouter:
    """Each answers with the state after it, once it is on disk."""
    router = APIRouter()

    def changed(change: Callable[[Sheet], int | None]) -> State:
        with open_sheet(desk.table) as sheet:
            return {"change": change(sheet)} | desk.state(sheet)

    @router.post("/label")
    def label(file: Text, label: OptionalText = None, shown: OptionalText = None) -> State:
        return changed(lambda sheet: sheet.label(desk.check(file), label, shown))

    @router.post("/add")
    def add(name: Text) -> State:
        return changed(lambda sheet: sheet.add_class(name))

    @router.post("/rename")
    def rename(old: Text, new: Text) -> State:
        return changed(lambda sheet: sheet.rename(old, new))

    @router.post("/lost")
    def lost(restore: Annotated[bool, Body(embed=True)]) -> State:
        return changed(lambda sheet: sheet.settle_lost(restore))

    @router.post("/undo")
    def undo(change: Annotated[int, Body(embed=True)]) -> State:
        return changed(lambda sheet: sheet.undo(change))

    @router.post("/round")
    def next_round(after: Annotated[int, Body(embed=True)]) -> State:
        """Where another tab has started it already, this one joins it."""
        return changed(lambda sheet: desk.start_round(sheet) if after == len(sheet.journal.rounds) else None)

    return router


def _views(desk: "Desk") -> APIRouter:
    router, fitting = APIRouter(), threading.Lock()

    def seen(view: Callable[[Sheet], Any]) -> Any:
        with open_sheet(desk.table) as sheet:
            return view(sheet)

    @router.get("/")
    def page(request: Request) -> HTMLResponse:
        return render_page(request, "label.html", name=desk.images.own_name, table=desk.table.name)

    @router.get("/state")
    def state() -> State:
        return seen(desk.state)

    @router.get("/gallery")
    def gallery(name: str | None = None) -> list[State]:
        return seen(lambda sheet: desk.gallery(sheet, name))

    @router.get("/suspects")
    def suspects() -> list[State]:
        return seen(desk.suspects)

    @router.get("/counts")
    def counts() -> list[State]:
        return list(map(asdict, seen(desk.counts)))

    @router.get("/image")
    def image(file: str, large: bool = False) -> Response:
        return Response(
            found(desk.picture(file, LARGE if large else SMALL), "That image"), media_type="image/jpeg"
        )

    @router.get("/labels.csv")
    def labels_file() -> Response:
        return Response(
            desk.table.read_bytes() if desk.table.exists() else b"file,label\r\n", media_type="text/csv"
        )

    @router.get("/counts.csv")
    def counts_file() -> Response:
        return Response(rows_to_csv(counts()).encode("utf-8-sig"), media_type="text/csv")

    @router.get("/classifier.safetensors")
    def classifier_file() -> Response:
        if len({label.name for label in seen(lambda sheet: sheet.labels).values()}) < 2:
            raise InputError("a classifier needs labels of two classes.")
        with fitting, tempfile.TemporaryDirectory() as folder:
            desk.fit(file := Path(folder, "classifier.safetensors"))
            return Response(file.read_bytes(), media_type="application/octet-stream")

    return router

"""The application: its routes, its headers, and how failures reach the reader."""

from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import exc
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database
from cdfsl_bench.web import api, artifacts, leaderboard, predicting, results, sweeps
from cdfsl_bench.web.pages import FILES, render_page

HEADERS = {
    # The browser itself refuses inline scripts and anything from another host.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    database: Database, hosts: Sequence[str] = ("*",), classifier: predicting.ServedClassifier | None = None
) -> FastAPI:
    """`hosts` are the names under which the server answers."""
    # FastAPI's documentation pages load their scripts from the internet.
    app = FastAPI(
        title="cdfsl-bench", version="1", openapi_url="/api/v1/openapi.json", docs_url=None, redoc_url=None
    )
    app.state.database, app.state.classifier = database, classifier
    if classifier:
        app.include_router(predicting.router)
        app.add_middleware(RequestBodyLimitMiddleware, max_body_size=predicting.MOST_REQUEST_BYTES)
    app.include_router(api.router)
    for pages in (leaderboard, sweeps, results, artifacts):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=str(FILES / "static")))
    for kind in (HTTPException, RequestValidationError, InputError, exc.DBAPIError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)

    @app.middleware("http")
    async def check(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # PostgreSQL refuses this character, which would look like a lost database.
        texts = [request.scope["path"], *(value for _, value in request.query_params.multi_items())]
        if any("\0" in text for text in texts):
            response = _explain(request, InputError("the address holds a null character, which no name has."))
        else:
            response = await answer(request)
        response.headers.update(HEADERS)
        return response

    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
        if message == HTTPStatus.NOT_FOUND.phrase:
            message = "nothing is served at this address."
    elif isinstance(error, RequestValidationError):
        status, message = 422, " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
    elif isinstance(error, InputError):
        status, message = 400, str(error)
    else:
        # The driver's own message names the host and the user.
        status, message = 503, "the database does not answer. Check that it is running, and try again."
    if request.url.path.startswith(("/api/", "/health")):
        return JSONResponse({"detail": message}, status)
    return render_page(
        request,
        "error.html",
        status,
        title=HTTPStatus(status).phrase,
        message=message[:1].upper() + message[1:],
    )

"""Listening on a port."""

import gc
import ipaddress
import secrets
import socket
import sys
from typing import TYPE_CHECKING

import uvicorn
from fastapi import FastAPI

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database
from cdfsl_bench.web.app import create_app
from cdfsl_bench.web.predicting import ServedClassifier

if TYPE_CHECKING:
    from cdfsl_bench.labels.desk import Desk


def listen(host: str, port: int) -> socket.socket:
    """Bound here, so that a port in use is a plain message and port 0 can be printed."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(database: Database, host: str, port: int, classifier: ServedClassifier | None = None) -> None:
    with listen(host, port) as listener:
        if not _is_private(listener):
            print("There is no login: anyone who can reach this port can use it.", file=sys.stderr)
        app = create_app(database, _names(listener, host), classifier)
        _serve(app, listener, _address(listener), "/predict" if classifier else "")


def serve_labelling(desk: "Desk", listener: socket.socket, host: str) -> None:
    from cdfsl_bench.web.labelling import create_labelling_app

    token, name = None if _is_private(listener) else secrets.token_urlsafe(12), _address(listener)
    if name in ("0.0.0.0", "[::]"):
        name = socket.gethostname()
        print(
            "Where a phone does not know this name, put this machine's address in its place.", file=sys.stderr
        )
    _serve(
        create_labelling_app(desk, _names(listener, host), token),
        listener,
        name,
        f"/{token}/" if token else "/",
    )


def _is_private(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def _address(listener: socket.socket) -> str:
    address = listener.getsockname()[0]
    return f"[{address}]" if ":" in address else address


def _names(listener: socket.socket, host: str) -> tuple[str, ...]:
    """On loopback, other names are refused, or any web site could point its own name here and read the pages."""
    return ("localhost", "127.0.0.1", _address(listener), host) if _is_private(listener) else ("*",)


def _serve(app: FastAPI, listener: socket.socket, name: str, page: str) -> None:
    """Print the address to stdout, and serve until interrupted."""
    # A full collection that walks every imported object would double the time of some pages.
    gc.freeze()
    print(f"Serving on http://{name}:{listener.getsockname()[1]}{page} (Ctrl-C stops)", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])

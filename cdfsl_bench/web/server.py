"""Listening on a port."""

import gc
import ipaddress
import socket
import sys

import uvicorn

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.database import Database
from cdfsl_bench.web.app import create_app
from cdfsl_bench.web.predicting import ServedClassifier


def run_server(database: Database, host: str, port: int, classifier: ServedClassifier | None = None) -> None:
    """Print the address to stdout, and serve until interrupted."""
    # Bound here, so that a port in use is a plain message and port 0 can be printed.
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    with listener:
        # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        name = f"[{address}]" if ":" in address else address
        private = ipaddress.ip_address(address).is_loopback
        if not private:
            print("There is no login: anyone who can reach this port can use it.", file=sys.stderr)
        # On loopback, other names are refused, or any web site could point its own name here and read the pages.
        app = create_app(database, ("localhost", "127.0.0.1", name, host) if private else ("*",), classifier)
        # A full collection that walks every imported object would double the time of some pages.
        gc.freeze()
        page = "/predict" if classifier else ""
        print(f"Serving on http://{name}:{port}{page} (Ctrl-C stops)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])

"""`serve`."""

from typing import Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption


def serve(
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. There is no login.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")] = 8000,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Serve the leaderboard, the sweeps' pages and the JSON API."""
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.web.server import run_server

    run_server(Database(workdir, db), host, port)

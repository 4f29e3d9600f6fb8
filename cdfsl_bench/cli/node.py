"""`node`."""

from pathlib import Path
from typing import Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, WorkdirOption


def node(
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="The head to join, as HOST:PORT. Without it, this is the head."),
    ] = None,
    loopback: Annotated[bool, typer.Option("--loopback", help="Keep the cluster to this machine.")] = False,
    address_file: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            dir_okay=False,
            help="Take any free ports, and write the head's address here when up.",
        ),
    ] = None,
    ray_options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- RAY_OPTIONS]", help="For `ray start`, such as --num-cpus 8."),
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Run one node of a Ray cluster until it is stopped. The work folder holds the cluster's token."""
    from cdfsl_bench.sweep.running.cluster import run_node

    options = ray_options or []
    raise typer.Exit(
        run_node(workdir.resolve(), address, options, loopback=loopback, address_file=address_file)
    )

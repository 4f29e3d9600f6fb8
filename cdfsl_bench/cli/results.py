"""`results`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption

if TYPE_CHECKING:
    from cdfsl_bench.report import Leaderboard


def results(
    sweep: Annotated[
        str | None,
        typer.Argument(
            metavar="[SWEEP]", help="name, name@run or `evaluate`. [default: the sweep that last changed]"
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every stored result once, from all sweeps and `evaluate`.")
    ] = False,
    methods: Annotated[
        str | None, typer.Option(metavar="A,B", help="Show only these rows, in this order.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="A", help="The row that differences are against. [default: source-baseline or pretrained]"
        ),
    ] = None,
    format: Annotated[
        str, typer.Option(metavar="NAME", help="table, json, csv, markdown or latex.")
    ] = "table",
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Also write figures here, as PDF.")
    ] = None,
    winner: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="Also write each target's winner here, as a sweep file."
        ),
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Print or export a stored leaderboard."""
    from cdfsl_bench.records.base import suggest
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.report import ALL, FORMATS, load_named
    from cdfsl_bench.report.winner import winner_files
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.store.sweeps import find_sweep

    if format not in ("table", *FORMATS):
        raise InputError(f'--format cannot be "{format}". {suggest(format, ("table", *FORMATS))}')
    if everything and (sweep or winner):
        raise InputError("--all covers every sweep. Leave out the sweep's name and --winner, or --all.")
    names = [name.strip() for name in (methods or "").split(",") if name.strip()]
    with Database(workdir, db).read() as session:
        board = load_named(session, ALL if everything else sweep, methods=names, against=against)
        files = {}
        if winner:
            written = winner_files(session, find_sweep(session, sweep))
            files = {winner / name: text.encode() for name, text in written.items()}
    if figures:
        from cdfsl_bench.report.figures import figure_files

        drawn = figure_files(board)
        if not drawn:
            raise InputError(
                f"{board.title} has nothing to draw. --figures needs a row that can be compared with {board.baseline}."
            )
        files |= {figures / name: content for name, content in drawn.items()}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(f"Wrote {path}", file=sys.stderr)
    show(board, format)


def show(board: "Leaderboard", format: str) -> None:
    from cdfsl_bench.cli.console import out
    from cdfsl_bench.report import print_table, render

    if format == "table":
        print_table(board, out)
    else:
        sys.stdout.buffer.write(render(board, format).encode())

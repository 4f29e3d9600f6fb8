"""`results`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption

if TYPE_CHECKING:
    from cdfsl_bench.report import Table


def results(
    sweeps: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SWEEP]...",
            help="name, name@run or `evaluate`; several make one table. [default: the sweep that last changed]",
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
        str | None,
        typer.Option(
            metavar="NAME",
            help="table, json, csv, markdown or latex. [default: table; latex with --layout paper]",
        ),
    ] = None,
    layout: Annotated[
        str, typer.Option(metavar="full|paper", help="paper gives a method one line, in LaTeX or Markdown.")
    ] = "full",
    interval: Annotated[
        str | None,
        typer.Option(metavar="data|episodes", help="The one that --layout paper prints. [default: data]"),
    ] = None,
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
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.report import ALL, View, load_table
    from cdfsl_bench.report.search.winner import winner_files
    from cdfsl_bench.report.writers.formats import render_for_paper
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.store.sweeps import find_sweep

    format = format or ("latex" if layout == "paper" else "table")
    _check_choices(format, layout, interval)
    sweep, others = (sweeps[0], sweeps[1:]) if sweeps else (None, [])
    if winner and others:
        raise InputError("--winner writes one sweep's winners. Name one sweep.")
    if everything and (sweep or winner):
        raise InputError("--all covers every sweep. Leave out the sweep's name and --winner, or --all.")
    names = [name.strip() for name in (methods or "").split(",") if name.strip()]
    with Database(workdir, db).read() as session:
        table = load_table(
            session, View([ALL] if everything else sweeps or (), methods=names, against=against)
        )
        files = winner_files(session, find_sweep(session, sweep), winner) if winner else {}
    compact = render_for_paper(table, format, interval or "data") if layout == "paper" else None
    if figures:
        from cdfsl_bench.report.charts.figures import figure_files
        from cdfsl_bench.report.table.curves import curve_files
        from cdfsl_bench.report.writers.latex import to_page

        drawn = figure_files(table)
        if not drawn:
            raise InputError(
                f"{table.title} has nothing to draw. --figures needs a row that can be compared with {table.baseline}."
            )
        if compact and format == "latex":
            drawn["page.tex"] = to_page(compact, curve_files(table)).encode()
        files |= {figures / name: content for name, content in drawn.items()}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(f"Wrote {path}", file=sys.stderr)
    if compact:
        sys.stdout.buffer.write(compact.encode())
    else:
        show(table, format)


def _check_choices(format: str, layout: str, interval: str | None) -> None:
    from cdfsl_bench.records.base import suggest
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.report.writers.formats import FORMATS, PAPER_FORMATS
    from cdfsl_bench.report.writers.paper import INTERVALS

    for flag, value, choices in (
        ("format", format, ("table", *FORMATS)),
        ("layout", layout, ("full", "paper")),
        ("interval", interval or "data", tuple(INTERVALS)),
    ):
        if value not in choices:
            raise InputError(f'--{flag} cannot be "{value}". {suggest(value, choices)}')
    if layout == "paper" and format not in PAPER_FORMATS:
        raise InputError(f"--layout paper has no {format} format. Use --format {' or '.join(PAPER_FORMATS)}.")
    if interval and layout != "paper":
        raise InputError("--interval picks the one that a paper's table prints. Add --layout paper.")


def show(table: "Table", format: str) -> None:
    from cdfsl_bench.cli.console import out
    from cdfsl_bench.report import print_table, render

    if format == "table":
        print_table(table, out)
    else:
        sys.stdout.buffer.write(render(table, format).encode())

"""`trials`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption

if TYPE_CHECKING:
    from cdfsl_bench.report.search.trials import StoredSearch

FORMATS = ("table", "csv", "json")


def trials(
    sweep: Annotated[
        str | None,
        typer.Argument(metavar="[SWEEP]", help="name or name@run. [default: the sweep that last changed]"),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="table, csv or json. [default: table; none with --optuna]"),
    ] = None,
    optuna: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Copy the studies into this Optuna storage, such as sqlite:///optuna.db."
        ),
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Print a search's trials, or copy them to Optuna."""
    from cdfsl_bench.cli.console import out
    from cdfsl_bench.records.base import suggest
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.report.search.trials import load_search, print_trials, render_trials
    from cdfsl_bench.store.database import Database

    if format is not None and format not in FORMATS:
        raise InputError(f'--format cannot be "{format}". {suggest(format, FORMATS)}')
    with Database(workdir, db).read() as session:
        search = load_search(session, sweep)
    if optuna is not None:
        _copy(search, optuna)
    if format in ("csv", "json"):
        sys.stdout.buffer.write(render_trials(search, format).encode())
    elif format == "table" or optuna is None:
        print_trials(search, out)


def _copy(search: "StoredSearch", url: str) -> None:
    import optuna

    from cdfsl_bench.report.search.studies import build_study
    from cdfsl_bench.report.search.study_copies import copy_studies

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    written = copy_studies([build_study(search, name) for name in search.trials], url)
    if not written:
        print("No trials yet, so nothing was copied.", file=sys.stderr)
    for name, changed in written.items():
        print(f"Copied the study {name}." if changed else f"The study {name} is up to date.", file=sys.stderr)

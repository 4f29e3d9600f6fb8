"""`export` and `import`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cdfsl_bench.cache import Workdir
from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, WorkdirOption, next_command


def export(
    sweep: Annotated[str, typer.Argument(metavar="SWEEP", help="name, name@run or `evaluate`.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="Such as mine.zip.")],
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Add the trained weights and learned metrics.")
    ] = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Write a sweep's results to one file, for `import`."""
    from cdfsl_bench.exchange.exporting import export_sweep
    from cdfsl_bench.store.browse import reference_of
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.store.sweeps import find_sweep

    with Database(workdir, db).read() as session:
        run = find_sweep(session, sweep)
        manifest = export_sweep(session, run, file, Workdir(workdir) if checkpoints else None)
    weights = len(manifest.weights())
    print(
        f"Wrote {reference_of(run)} to {file}, {file.stat().st_size / 1e6:,.1f} MB. Results: "
        f"{len(manifest.results):,}; trials: {len(manifest.trials):,}; checkpoints: {weights * checkpoints}."
    )
    if weights and not checkpoints:
        print("note: to score its trained rows again, others need --checkpoints.", file=sys.stderr)


def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="What `export` wrote, or the shipped whole-sets.")
    ],
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Add an exported sweep to the store."""
    from cdfsl_bench.exchange.importing import import_sweep
    from cdfsl_bench.records.shipped import shipped_exports
    from cdfsl_bench.store.database import Database

    found = file if file.is_file() else shipped_exports().get(str(file), file)
    done = import_sweep(found, Database(workdir, db), Workdir(workdir))
    if done.changed or done.weights:
        print(
            f"Imported {file} as {done.reference}. New results: {done.results:,}; checkpoints: {done.weights}."
        )
    else:
        print(f"{file} is here already, as {done.reference}. Nothing changed.")
    # A shipped sweep trains nothing, and its metrics are fitted again from the benchmark sets.
    if done.rows_without_weights and found == file:
        print(
            f"note: the weights of {', '.join(done.rows_without_weights)} are not here. "
            "To score those rows again, ask for an export with --checkpoints.",
            file=sys.stderr,
        )
    print(f"Next: {next_command(['results', done.reference], workdir, db)}", file=sys.stderr)

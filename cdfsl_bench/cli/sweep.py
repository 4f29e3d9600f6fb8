"""`sweep` and `init`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdfsl_bench.cli.options import DEFAULT_WORKDIR, DbOption, JsonOption, WorkdirOption, next_command
from cdfsl_bench.cli.reading import with_reading
from cdfsl_bench.records.errors import InputError

if TYPE_CHECKING:
    from cdfsl_bench.report import Table


@with_reading
def sweep(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A sweep file, or a shipped one: tau, frozen, whole-sets, paper, claims, ablation, rollout.",
        ),
    ],
    reading: dict[str, Any],
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="DATA", help="Replaces the file's targets. Repeat it for more."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Changes one key, such as search.trials=50."),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="Join the Ray cluster at HOST:PORT instead of starting one."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the jobs, what is cached and an estimate of the time.")
    ] = False,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Run or resume a sweep, and print its leaderboard."""
    from cdfsl_bench.api.places import find_places
    from cdfsl_bench.sweep.planning.file import read_sweep
    from cdfsl_bench.sweep.running.cluster import sigterm_interrupts

    # Before torch is imported, so that a mistake in the file is reported at once.
    sweep_file = read_sweep(file, target or (), settings or (), reading)
    folder, db = find_places(workdir, db)
    if dry_run:
        from cdfsl_bench.store.database import Database
        from cdfsl_bench.sweep.planning.forecast import forecast, lay_out
        from cdfsl_bench.sweep.planning.plan import Plan

        plan = Plan(sweep_file, folder)
        if plan.spec.callbacks:
            from cdfsl_bench.sweep.running.callbacks import load_callbacks

            load_callbacks(plan.spec, plan.folder)
        items = forecast(plan, Database(folder.root, db))
        print(json.dumps([vars(item) for item in items], indent=2) if as_json else lay_out(items))
        return
    try:
        with sigterm_interrupts():
            from cdfsl_bench.api.sweeps import sweep_leaderboard
            from cdfsl_bench.cli.results import show

            table, failure = sweep_leaderboard(sweep_file, address, folder, db)
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: run the same command again to resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    if as_json:
        show(table, "json")
    else:
        _show_ending(table, workdir, db)
    if failure:
        raise failure


def _show_ending(table: "Table", workdir: Path, db: str | None) -> None:
    from cdfsl_bench.cli.console import out
    from cdfsl_bench.report.writers.terminal import print_finished

    steps: dict[str, list[str]] = {"Next, every note and what each step adds:": []}
    if table.cells:
        steps["Or a table and figures for a paper:"] = ["--layout", "paper", "--figures", "figures"]
    commands = {
        purpose: next_command(["results", table.title, *flags], workdir, db)
        for purpose, flags in steps.items()
    }
    print_finished(table, out, commands)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", file_okay=False, help="Where they go.")] = Path(
        "sweeps"
    ),
) -> None:
    """Copy the shipped sweep files, to edit them. Existing files are kept."""
    from cdfsl_bench.records.shipped import shipped_sweeps

    missing = [path for path in shipped_sweeps().values() if not (folder / path.name).exists()]
    if not missing:
        raise InputError(f"{folder} holds every shipped sweep already. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        (folder / path.name).write_bytes(path.read_bytes())
        print(folder / path.name)


def keys() -> None:
    """List every key of a sweep file, with its default."""
    from cdfsl_bench.records.reference import keys_page

    print(keys_page(), end="")

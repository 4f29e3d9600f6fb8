"""Running a sweep file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.progress import progress_bars
from cdfsl_bench.records.errors import WorkError
from cdfsl_bench.report import Table, View, load_table, records
from cdfsl_bench.store.browse import reference_of
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import has_finished
from cdfsl_bench.store.tables import SweepRow
from cdfsl_bench.sweep.driver import run_plan
from cdfsl_bench.sweep.planning.file import SweepFile, read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.running.cluster import Cluster


def run_sweep(
    file: str | Path,
    *,
    targets: Sequence[str | Path] = (),
    settings: Sequence[str] = (),
    address: str | None = None,
    workdir: str | Path | None = None,
    db: str | None = None,
    quiet: bool = False,
    **reading: Any,
) -> list[dict[str, Any]]:
    """Run or resume a sweep, and return the records of `cdfsl-bench sweep --json`.

    `settings` are as for `--set`, such as `["search.trials=50"]`. `reading` says how to read `targets`.
    """
    targets = [targets] if isinstance(targets, str | Path) else targets
    sweep = read_sweep(file, targets, [settings] if isinstance(settings, str) else settings, reading)
    table, failure = sweep_leaderboard(sweep, address, *find_places(workdir, db), quiet=quiet)
    if failure:
        raise failure
    return records(table)


def sweep_leaderboard(
    file: SweepFile, address: str | None, workdir: Workdir, db: str | None, *, quiet: bool = False
) -> tuple[Table, WorkError | None]:
    """Some jobs may fail while the rest still make a table."""
    database = Database(workdir.root, db)
    with Cluster(workdir.root, address) as cluster, progress_bars(quiet=quiet) as bars:
        # Such a sweep will need Ray, which can start while the plan reads the data and the backbone.
        if not database.write(lambda session: has_finished(session, file.spec.name)):
            cluster.prepare()
        plan = Plan(file, workdir, bars.counter("checking images"))
        sweep_id, failures = run_plan(plan, database, cluster, bars)
    table = database.write(
        lambda session: load_table(session, View([reference_of(session.get_one(SweepRow, sweep_id))]))
    )
    lines = [f"{name} failed: {cause}" for name, cause in failures.items()]
    way_out = "The other results are stored. Running this again retries what failed."
    return table, WorkError("\n".join([*lines, way_out])) if failures else None

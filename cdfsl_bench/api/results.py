"""Stored results, as records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cdfsl_bench.api.places import find_places
from cdfsl_bench.report import load_leaderboard
from cdfsl_bench.report.exports import records
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep


def load_results(
    sweep: str | None = None,
    *,
    methods: Sequence[str] | None = None,
    against: str | None = None,
    workdir: str | Path | None = None,
    db: str | None = None,
) -> list[dict[str, Any]]:
    """The records of `cdfsl-bench results --format json`. `sweep` is `name` or `name@run`."""
    folder, db = find_places(workdir, db)
    with Database(folder.root, db).read() as session:
        return records(
            load_leaderboard(session, find_sweep(session, sweep), methods=methods, against=against)
        )

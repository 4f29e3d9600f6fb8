"""Where a Python caller's work is kept: by default, where the command line keeps it."""

import os
from pathlib import Path

from cdfsl_bench.cache import Workdir, workdir_path
from cdfsl_bench.records.errors import InputError


def find_places(workdir: str | Path | None, db: str | None) -> tuple[Workdir, str | None]:
    return Workdir(workdir_path(workdir)), db or os.environ.get("CDFSL_DB")


def check_store(from_sweep: str | None, workdir: Path, db: str | None) -> None:
    """Before anything is written, so that a command run in the wrong folder leaves nothing there."""
    from cdfsl_bench.store.database import SQLITE_FILE

    if from_sweep and not db and not (workdir / SQLITE_FILE).exists():
        raise InputError(
            f'{workdir.absolute()} holds no results, so there is no "{from_sweep}" to start from. '
            "Add the --workdir or --db of its sweep."
        )

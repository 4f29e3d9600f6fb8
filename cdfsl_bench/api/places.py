"""Where a Python caller's work is kept: by default, where the command line keeps it."""

import os
from pathlib import Path

from cdfsl_bench.cache import Workdir, workdir_path


def find_places(workdir: str | Path | None, db: str | None) -> tuple[Workdir, str | None]:
    return Workdir(workdir_path(workdir)), db or os.environ.get("CDFSL_DB")

"""Where a Python caller's work is kept: by default, where the command line keeps it."""

import os
from pathlib import Path

from cdfsl_bench.cache import Workdir


def find_places(workdir: str | Path | None, db: str | None) -> tuple[Workdir, str | None]:
    root = Path(workdir or os.environ.get("CDFSL_WORKDIR") or "cdfsl-runs")
    return Workdir(root.expanduser().resolve()), db or os.environ.get("CDFSL_DB")

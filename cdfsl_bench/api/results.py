"""Stored results, as records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cdfsl_bench.api.places import find_places
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report import ALL, View, load_table, records
from cdfsl_bench.store.database import Database


def load_results(
    sweep: str | None = None,
    *,
    all: bool = False,
    methods: Sequence[str] | None = None,
    against: str | None = None,
    workdir: str | Path | None = None,
    db: str | None = None,
) -> list[dict[str, Any]]:
    """The records of `cdfsl-bench results --format json`. `sweep` is `name` or `name@run`."""
    if all and sweep:
        raise InputError("all=True covers every sweep. Leave out the sweep's name.")
    folder, db = find_places(workdir, db)
    with Database(folder.root, db).read() as session:
        named = ALL if all else sweep
        return records(
            load_table(session, View([named] if named else (), methods=methods or (), against=against))
        )

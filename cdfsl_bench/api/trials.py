"""Stored trials, as records or as an Optuna study."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdfsl_bench.api.places import find_places
from cdfsl_bench.report.search.trials import StoredSearch, load_search, trial_records
from cdfsl_bench.store.database import Database

if TYPE_CHECKING:
    import optuna


def load_trials(
    sweep: str | None = None, *, workdir: str | Path | None = None, db: str | None = None
) -> list[dict[str, Any]]:
    """The records of `cdfsl-bench trials --format json`. `sweep` is `name` or `name@run`."""
    return trial_records(_search(sweep, workdir, db))


def load_study(
    sweep: str | None = None,
    study: str | None = None,
    *,
    workdir: str | Path | None = None,
    db: str | None = None,
) -> "optuna.Study":
    """One of a sweep's studies, in memory. `study` is its target, and may be left out if there is only one."""
    from cdfsl_bench.report.search.studies import build_study, choose_study

    search = _search(sweep, workdir, db)
    return build_study(search, choose_study(search, study))


def _search(sweep: str | None, workdir: str | Path | None, db: str | None) -> StoredSearch:
    folder, db = find_places(workdir, db)
    with Database(folder.root, db).read() as session:
        return load_search(session, sweep)

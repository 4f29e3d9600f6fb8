"""Copying studies into an Optuna storage, which may hold other people's, and may be our own database."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import RDBStorage
from sqlalchemy import NullPool, exc

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.report.search.studies import ORIGIN
from cdfsl_bench.store.database import cause_of, engine_for
from cdfsl_bench.store.sqlite import SqliteFile


def copy_studies(studies: Sequence[optuna.Study], url: str) -> dict[str, bool]:
    """By each study's name, whether it had to be written. An outdated copy is replaced."""
    with _opened(url) as storage:
        names = optuna.get_all_study_names(storage)
        earlier = {
            study.study_name: optuna.load_study(study_name=study.study_name, storage=storage)
            for study in studies
            if study.study_name in names
        }
        outdated = [
            study
            for study in studies
            if study.study_name not in earlier or _may_replace(earlier[study.study_name], study, storage)
        ]
        for study in outdated:
            if study.study_name in earlier:
                optuna.delete_study(study_name=study.study_name, storage=storage)
            copy = optuna.create_study(
                storage=storage, study_name=study.study_name, direction=study.direction
            )
            for key, value in study.user_attrs.items():
                copy.set_user_attr(key, value)
            copy.add_trials(study.trials)
    return {study.study_name: study in outdated for study in studies}


def _may_replace(earlier: optuna.Study, study: optuna.Study, storage: RDBStorage) -> bool:
    """False for a copy that is up to date. Refuses to lose anything that we did not write."""
    name = study.study_name
    way_out = "Nothing was copied. Use another storage, or delete that study with `optuna delete-study`."
    if earlier.user_attrs.get(ORIGIN) != study.user_attrs[ORIGIN]:
        raise InputError(f'the Optuna storage has a study "{name}" that is no copy of this run. {way_out}')
    if _outcomes(earlier)[: len(study.trials)] == _outcomes(study):
        return False
    # Each of our trials says whether it won.
    has_own_trials = any("winner" not in trial.user_attrs for trial in earlier.trials)
    # optuna-dashboard keeps its notes among the system attributes.
    has_notes = storage.get_study_system_attrs(storage.get_study_id_from_name(name))
    if has_own_trials or has_notes or earlier.user_attrs.keys() - study.user_attrs.keys():
        raise InputError(
            f'the copy "{name}" is out of date, but replacing it would lose the trials or notes that were '
            f"added to it. {way_out}"
        )
    return True


def _outcomes(study: optuna.Study) -> list[tuple[Any, ...]]:
    return [(each.state, each.value, each.user_attrs, each.intermediate_values) for each in study.trials]


@contextmanager
def _opened(address: str) -> Iterator[RDBStorage]:
    try:
        url = engine_for(address).url
    except InputError as error:
        raise InputError(str(error).replace("--db", "--optuna")) from None
    options: dict[str, Any] = {"hide_parameters": True}
    try:
        with ExitStack() as stack:
            if url.get_backend_name() == "sqlite":
                if url.database in (None, "", ":memory:"):
                    raise InputError("--optuna names no file. Write it as in sqlite:///optuna.db.")
                file = SqliteFile(Path(url.database))
                # A store of ours has one writer at a time, and a journal of its own.
                if file.lock_folder.is_dir():
                    stack.enter_context(file.writing())
                    options |= {"creator": file.connect_writer, "poolclass": NullPool}
            storage = RDBStorage(url.render_as_string(hide_password=False), engine_kwargs=options)
            stack.callback(storage.engine.dispose)
            yield storage
    # Optuna refuses another version's tables with a RuntimeError.
    except (exc.DBAPIError, sqlite3.Error, optuna.exceptions.StorageInternalError, RuntimeError) as error:
        cause = cause_of(error.__cause__ if isinstance(error.__cause__, exc.DBAPIError) else error)
        shown = url.set(query={}).render_as_string(hide_password=True)
        raise InputError(
            f"cannot write to the Optuna storage {shown}: {cause.rstrip('.')}. Mend that, or give --optuna another URL."
        ) from None

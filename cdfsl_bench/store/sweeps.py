"""Runs of sweeps, and their trials and trainings."""

from typing import Any, TypeVar

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.store.tables import SweepRow, TrainingRow, TrialRow, now

EVALUATE = "evaluate"

Row = TypeVar("Row", TrialRow, TrainingRow)


def find_run(session: Session, name: str, key: str) -> SweepRow | None:
    return session.scalar(select(SweepRow).filter_by(name=name, key=key))


def has_finished(session: Session, name: str) -> bool:
    return session.scalar(select(SweepRow.id).filter_by(name=name, status="finished").limit(1)) is not None


def open_run(session: Session, name: str, key: str, **columns: Any) -> SweepRow:
    """The run with this key, made under the name's next number if it is new."""
    sweep = find_run(session, name, key)
    if sweep is None:
        last = session.scalar(select(func.max(SweepRow.run)).filter_by(name=name)) or 0
        sweep = SweepRow(name=name, key=key, run=last + 1, **columns)
        session.add(sweep)
        session.flush()
    update_run(session, sweep.id, **columns)
    return sweep


def update_run(session: Session, sweep_id: int, **columns: Any) -> None:
    session.execute(update(SweepRow).filter_by(id=sweep_id).values(updated=now(), **columns))


def find_sweep(session: Session, reference: str | None) -> SweepRow:
    """`name` is its latest run, `name@run` that run, and nothing the sweep that last changed."""
    if reference is None:
        if latest := session.scalar(select(SweepRow).order_by(SweepRow.updated.desc()).limit(1)):
            return latest
        raise InputError(
            "no results are stored yet. Run `cdfsl-bench sweep tau`, or check --workdir and --db."
        )
    name, _, number = reference.partition("@")
    runs = session.scalars(select(SweepRow).filter_by(name=name).order_by(SweepRow.run)).all()
    if not runs:
        names = session.scalars(select(SweepRow.name).distinct()).all()
        way_out = suggest(name, names) if names else "None is stored; check --workdir and --db."
        raise InputError(f'no sweep is named "{name}". {way_out}')
    for run in reversed(runs):
        if number in ("", str(run.run)):
            return run
    raise InputError(f'"{name}" has no run {number}. Its runs are 1 to {runs[-1].run}.')


def list_trials(session: Session, sweep_id: int) -> list[TrialRow]:
    return list(
        session.scalars(
            select(TrialRow).filter_by(sweep_id=sweep_id).order_by(TrialRow.study, TrialRow.number)
        )
    )


def save_trial(session: Session, sweep_id: int, study: str, number: int, **columns: Any) -> TrialRow:
    return _save(session, TrialRow, {"sweep_id": sweep_id, "study": study, "number": number}, columns)


def list_trainings(session: Session, sweep_id: int) -> list[TrainingRow]:
    return list(session.scalars(select(TrainingRow).filter_by(sweep_id=sweep_id).order_by(TrainingRow.id)))


def save_training(session: Session, sweep_id: int, weights_key: str, **columns: Any) -> TrainingRow:
    return _save(session, TrainingRow, {"sweep_id": sweep_id, "weights_key": weights_key}, columns)


def _save(session: Session, table: type[Row], place: dict[str, Any], columns: dict[str, Any]) -> Row:
    row = session.scalar(select(table).filter_by(**place)) or table(**place)
    for name, value in columns.items():
        setattr(row, name, value)
    session.add(row)
    session.flush()
    return row

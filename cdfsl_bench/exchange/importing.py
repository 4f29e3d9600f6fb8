"""Merging an exported file into a store, by key and in one transaction.

An export of `evaluate` joins the store's own. Imported results and checkpoints are reused as any stored ones
are.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import exc, select
from sqlalchemy.orm import Session

from cdfsl_bench.cache import Workdir
from cdfsl_bench.exchange.exporting import describe, score_bytes
from cdfsl_bench.exchange.manifest import Manifest
from cdfsl_bench.exchange.reading import Parcel, read_export
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.result import Result
from cdfsl_bench.stats.intervals import estimate
from cdfsl_bench.store.browse import reference_of
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.results import save_artifacts, save_result, unpack_scores
from cdfsl_bench.store.seen import save_seen
from cdfsl_bench.store.sweeps import EVALUATE, find_run, open_run, update_run
from cdfsl_bench.store.tables import EntryRow, ResultRow, SweepRow, TrainingRow, TrialRow


@dataclass(frozen=True)
class Imported:
    # The run that holds it here, as name@number.
    reference: str
    # Whether the store gained anything, and how many of the results and weights were new here.
    changed: bool
    results: int
    weights: int
    # The rows whose weights are neither in the file nor here.
    rows_without_weights: list[str]


def import_sweep(file: Path, database: Database, workdir: Workdir) -> Imported:
    workdir.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workdir.root) as scratch:
        parcel = read_export(file, Path(scratch))
        try:
            reference, changed, results = database.write(lambda session: _merge(session, parcel, file.name))
        except (exc.DataError, OverflowError):
            raise InputError(
                f"{file} holds a value that {database} cannot store. Nothing was imported. Ask for a new export."
            ) from None
        absent = {
            name: row
            for name, row in parcel.manifest.weights().items()
            if not workdir.checkpoints.find(*name.split("/"))
        }
        new = absent.keys() & parcel.weights.keys()
        for name in new:
            kind, key = name.split("/")
            workdir.checkpoints.put(kind, key, parcel.weights[name].replace)
    rows = list(dict.fromkeys(row for name, row in absent.items() if name not in new))
    return Imported(reference, changed, results, len(new), rows)


def _merge(session: Session, parcel: Parcel, file: str) -> tuple[str, bool, int]:
    manifest = parcel.manifest
    new = [each for each in parcel.results if _is_new(session, each, manifest, file)]
    if sweep := _find_copy(session, manifest):
        return reference_of(sweep), False, 0
    save_seen(session, parcel.seen)
    for result in new:
        save_result(session, result, imported=file)
    if manifest.name == EVALUATE:
        # A store has one such run, whose rows have no order and no trials.
        sweep = find_run(session, EVALUATE, EVALUATE)
        sweep = sweep or open_run(session, EVALUATE, EVALUATE, spec={}, status="finished")
    else:
        # Under a key of its own, so that no sweep file resumes it or takes up its trials.
        columns = manifest.model_dump(include={"spec", "status", "precision", "created"})
        columns |= {"trials": manifest.trials_asked, "imported": file}
        sweep = open_run(session, manifest.name, manifest.content_key, **columns)
        save_artifacts(session, sweep.id, parcel.artifacts)
    added = _add_rows(session, sweep, manifest)
    if added:
        update_run(session, sweep.id)
    return reference_of(sweep), added or manifest.name != EVALUATE, len(new)


def _is_new(session: Session, result: Result, manifest: Manifest, file: str) -> bool:
    stored = session.get(ResultRow, result.key)
    if stored is None:
        return True
    same_scores = score_bytes(unpack_scores(stored.scores)) == score_bytes(result.scores)
    if same_scores and stored.episodes_hash == result.episodes_hash:
        return False
    entry = next(each.entry for each in manifest.entries if each.result == result.key)
    raise InputError(
        f'{file} and this store have different scores for one method and protocol: "{entry.name}" on '
        f"{entry.dataset}, {result.protocol.shots}-shot, is {estimate(result.scores).mean:.4f} in the file and "
        f"{stored.accuracy:.4f} here. Nothing was imported. Another device can round differently. "
        "To keep both, import into another --workdir or --db."
    )


def _find_copy(session: Session, manifest: Manifest) -> SweepRow | None:
    """An earlier import of this run, or the run itself."""
    key = manifest.content_key
    for sweep in session.scalars(
        select(SweepRow).filter_by(name=manifest.name, created=manifest.created)
    ).all():
        if sweep.key == key or (not sweep.imported and describe(session, sweep)[0].content_key == key):
            return sweep
    return None


def _add_rows(session: Session, sweep: SweepRow, manifest: Manifest) -> bool:
    """Whether any entry was new."""
    trials = [TrialRow(sweep_id=sweep.id, **each.model_dump(mode="json")) for each in manifest.trials]
    if sweep.name != EVALUATE:
        session.add_all(trials)
        for training in manifest.trainings:
            session.add(TrainingRow(sweep_id=sweep.id, **training.model_dump(mode="json")))
        session.flush()
    names = select(EntryRow.name, EntryRow.dataset, EntryRow.result_key).filter_by(sweep_id=sweep.id)
    known = set(map(tuple, session.execute(names)))
    new = [
        each for each in manifest.entries if (each.entry.name, each.entry.dataset, each.result) not in known
    ]
    for each in new:
        columns = each.entry.model_dump(mode="json") | each.model_dump(include={"current", "position"})
        if each.entry.trial_id is not None:
            columns["trial_id"] = trials[each.entry.trial_id].id
        session.add(EntryRow(sweep_id=sweep.id, result_key=each.result, **columns))
    session.flush()
    return bool(new)

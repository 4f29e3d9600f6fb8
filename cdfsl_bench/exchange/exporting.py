"""From a stored run to its file."""

import zipfile
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from cdfsl_bench.cache import Workdir, atomic
from cdfsl_bench.exchange.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_CONTENT_MIB,
    MAX_MANIFEST_MIB,
    ExportedTraining,
    ExportedTrial,
    Manifest,
    picture_member,
    scores_member,
    seen_member,
)
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.result import Entry, Scores
from cdfsl_bench.store.results import unpack_scores
from cdfsl_bench.store.seen import load_seen
from cdfsl_bench.store.sweeps import list_trainings, list_trials
from cdfsl_bench.store.tables import ArtifactRow, EntryRow, ResultRow, SweepRow


def export_sweep(session: Session, sweep: SweepRow, file: Path, weights_from: Workdir | None) -> Manifest:
    if file.exists() and not _is_export(file):
        raise InputError(f"{file} exists and is no exported sweep, so it is left alone. Name another file.")
    manifest, members = describe(session, sweep)
    text = manifest.model_dump_json().encode()
    if len(text) > MAX_MANIFEST_MIB << 20 or sum(map(len, [text, *members.values()])) > MAX_CONTENT_MIB << 20:
        raise InputError(
            f'"{sweep.name}" is past what `import` reads: {MAX_MANIFEST_MIB} MiB of records, and '
            f"{MAX_CONTENT_MIB:,} MiB with scores and pictures. Share the database instead."
        )
    weights = _find_weights(manifest, weights_from) if weights_from else {}
    with atomic(file) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {MANIFEST: text, **members}.items():
            archive.writestr(name, content)
        for name, path in weights.items():
            archive.write(path, name, zipfile.ZIP_STORED)
    return manifest


def describe(session: Session, sweep: SweepRow) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest, and its scores, pictures and lists of images by their names in the file."""
    # A running sweep stores a trial before any entry names it, so trials are read after entries.
    entries = session.scalars(select(EntryRow).filter_by(sweep_id=sweep.id).order_by(EntryRow.id)).all()
    artifacts = session.scalars(
        select(ArtifactRow).filter_by(sweep_id=sweep.id).order_by(ArtifactRow.id)
    ).all()
    trials = sorted(list_trials(session, sweep.id), key=lambda trial: (trial.study, trial.number))
    places = {trial.id: place for place, trial in enumerate(trials)}
    trainings = list_trainings(session, sweep.id)
    trained = {each.weights_key for each in trainings}

    results = {}
    members = {picture_member(number): each.png for number, each in enumerate(artifacts) if each.png}
    for key in dict.fromkeys(each.result_key for each in entries):
        row = session.get_one(ResultRow, key, options=[undefer("*")])
        scores = unpack_scores(row.scores)
        members[scores_member(key)] = score_bytes(scores)
        results[key] = {
            "method": row.method.definition,
            "protocol": row.protocol.definition,
            "halves": None if scores.halves is None else scores.halves.shape,
            **_columns(row, "episodes", "episodes_hash", "per_class", "confusion"),
            **_columns(row, "environment", "no_halves_reason", "seconds"),
        }
    manifest = {
        "format": FORMAT_VERSION,
        **_columns(sweep, "name", "spec", "precision", "created"),
        "status": "interrupted" if sweep.status == "running" else sweep.status,
        "trials_asked": sweep.trials,
        "trials": [
            _columns(each, *ExportedTrial.model_fields)
            | {"training": each.training if each.training in trained else None}
            for each in trials
        ],
        "trainings": [_columns(each, *ExportedTraining.model_fields) for each in trainings],
        "results": results,
        "entries": [
            {
                "entry": _columns(each, *Entry.model_fields) | {"trial_id": places.get(each.trial_id or 0)},
                "result": each.result_key,
                **_columns(each, "current", "position"),
            }
            for each in entries
        ],
        "artifacts": [
            _columns(each, "kind", "name", "content") | {"has_picture": bool(each.png)} for each in artifacts
        ],
    }
    checked = Manifest.model_validate(manifest)
    lists = load_seen(session, checked.uses()).members
    return checked, members | {seen_member(key): each.packed for key, each in lists.items()}


def score_bytes(scores: Scores) -> bytes:
    parts = [each for each in (scores.episodes, scores.halves) if each is not None]
    return b"".join(each.astype("<f4").tobytes() for each in parts)


def _columns(row: object, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _find_weights(manifest: Manifest, workdir: Workdir) -> dict[str, Path]:
    found = {}
    for name, row in manifest.weights().items():
        path = workdir.checkpoints.find(*name.split("/"))
        if path is None:
            raise InputError(
                f'the weights of the row "{row}" are not in {workdir.root}. '
                "Use the sweep's --workdir, or leave out --checkpoints."
            )
        found[name] = path
    return found


def _is_export(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST in archive.namelist()
    except zipfile.BadZipFile:
        return False

"""A search's winners as sweep files that score them again, without the search."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.records.data import Data
from cdfsl_bench.records.describing import option_value, options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import OPTIONS, READING_OPTIONS, TRAINING_OPTIONS
from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.text import file_stems, walk
from cdfsl_bench.report.table.notes import SELECTIONS
from cdfsl_bench.store.seen import load_seen
from cdfsl_bench.store.tables import EntryRow, SweepRow


def winner_files(session: Session, sweep: SweepRow, folder: Path) -> dict[Path, bytes]:
    """For each target, a sweep file in `folder`, and beside it the record of what the winner has seen."""
    tuned = select(EntryRow).filter_by(sweep_id=sweep.id, name="tuned", role="target", current=True)
    winners = {entry.dataset: entry for entry in session.scalars(tuned.order_by(EntryRow.id))}
    if not winners or not sweep.spec:
        raise InputError(
            f'"{sweep.name}" has no winner to write. --winner needs a sweep whose search for accuracy has ended.'
        )
    stems = file_stems(f"{sweep.name[:40]}-winner-{dataset}" for dataset in winners)
    base = session.scalar(select(EntryRow).filter_by(sweep_id=sweep.id, name="pretrained").limit(1))
    files = {}
    for stem, entry in zip(stems, winners.values(), strict=True):
        record = folder / f"{stem}.seen"
        files[record] = load_seen(session, entry.seen).packed()
        files[folder / f"{stem}.yaml"] = _sweep_file(
            stem, sweep, entry, base or entry, record.resolve()
        ).encode()
    return files


def _sweep_file(name: str, sweep: SweepRow, entry: EntryRow, baseline: EntryRow, record: Path) -> str:
    """The backbone is that of `baseline`, written out, since the defaults that it came from may change."""
    base = Method.model_validate(baseline.result.method.definition)
    method, spec = Method.model_validate(entry.result.method.definition), sweep.spec
    rule = spec["search"].get("selection") or str(entry.selection)
    note = f"the winner of {sweep.name}@{sweep.run}, by {rule} ({SELECTIONS[rule]})."
    values = {
        "name": name,
        "backbone": spec.get("backbone", {})
        | {name: option_value(base, name) for name in ("model", "image_size", "precision")},
        "source": spec.get("source"),
        "targets": [Data.model_validate(entry.data).model_dump(exclude_defaults=True)],
        "protocol": spec.get("protocol", {}) | ({} if entry.pool == "all" else {"pool": entry.pool}),
        "method": spec.get("method"),
        "methods": {"winner": _overrides(method, spec) | {"note": note, "seen": str(record)}},
        "resources": spec.get("resources"),
    }
    if sweep.imported and any(map(_names_code, walk(values))):
        raise InputError(
            f'"{sweep.name}" was imported and names a plug-in, which running its winner\'s file would load. '
            "Ask for the sweep file and its modules."
        )
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    for plugin in (method.head, method.hook, method.training and method.training.loss):
        if isinstance(plugin, Plugin):
            text.write(
                f"# {plugin.name!r} is in {plugin.folder!r}. Move this file there, or set PYTHONPATH.\n"
            )
    yaml.dump({key: value for key, value in values.items() if value}, text)
    return text.getvalue()


def _names_code(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    heads = walk(value.get("head"))
    own_head = any(isinstance(each, str) and ":" in each for each in heads)
    return bool(value.get("hook") or value.get("training_loss")) or own_head


def _overrides(method: Method, spec: dict[str, Any]) -> dict[str, Any]:
    """A named method starts from the file's other sections, so whatever those or the search name must be said."""
    space = spec["search"].get("space") or {}
    named = {name.partition(".")[0] for name in [*(spec.get("method") or {}), *space]}
    if method.training:
        named |= set(TRAINING_OPTIONS)
    else:
        named -= set(TRAINING_OPTIONS)
    if "model" in named:
        named |= {"checkpoint", *READING_OPTIONS}
    options = {name: option_value(method, name) for name in OPTIONS if name in named} | options_of(method)
    if "tau" in named:
        options["tau"] = {"all": 1} | method.adjustment.tau
    return options

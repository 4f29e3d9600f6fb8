"""The method that a command's flags or a function's keywords name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cdfsl_bench.api.stored import StoredRow, find_row
from cdfsl_bench.cache import Workdir
from cdfsl_bench.encoder.hardware import native_precision, pick_device
from cdfsl_bench.methods import Builder
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import Options
from cdfsl_bench.records.seen import NOTHING, Seen
from cdfsl_bench.store.database import SQLITE_FILE, Database
from cdfsl_bench.store.seen import searches_behind
from cdfsl_bench.weights.library import trained_file


@dataclass(frozen=True)
class Choice:
    method: Method
    device: torch.device
    seen: Seen
    # The row that `from_sweep` named.
    origin: StoredRow | None = None

    @property
    def row(self) -> str | None:
        """The name of the stored row, if no option changed its method."""
        return self.origin.name if self.origin and self.method.key == self.origin.method.key else None


def choose_method(
    keywords: Mapping[str, Any], workdir: Workdir, db: str | None = None, *, runs: bool = True
) -> Choice:
    """`keywords` are options, `from_sweep`, `training_seed` and `device`. None counts as left out.

    Without `runs`, the method may only be looked up, so a stored row's weights need not be here.
    """
    given: dict[str, Any] = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in keywords.items()
        if value is not None
    }
    wanted, builder = given.pop("device", "auto"), Builder(workdir, Path.cwd())
    reference, seed = given.pop("from_sweep", None), given.pop("training_seed", None)
    if reference is None:
        if seed is not None:
            raise InputError("--training-seed picks one of a sweep's checkpoints. Add --from.")
        device = pick_device(wanted, given.get("precision"))
        method = new_method(builder, given, device)
        return Choice(method, device, builder.seen(method) | _searches_behind(method, workdir, db))
    options = Options.checked(given).given()
    if options.keys() & {"model", "checkpoint"}:
        raise InputError("--from brings its own weights. Leave out --model and --checkpoint.")
    with Database(workdir.root, db).read() as session:
        origin = find_row(session, reference, seed)
    method = builder.build(options, origin.method)
    if runs or method.weights_key != origin.method.weights_key:
        origin.check_weights(workdir)
    if method.training and method.weights_key != origin.method.weights_key:
        # Size and precision are part of a training job's key, so its weights go on as a plain checkpoint.
        options["checkpoint"] = str(trained_file(origin.method, workdir))
        method = builder.build(options, origin.method.replace(training=None))
    changed = _searches_behind(method, workdir, db) if method.key != origin.method.key else NOTHING
    return Choice(method, pick_device(wanted, method.precision), origin.seen | changed, origin)


def new_method(builder: Builder, options: Mapping[str, Any], device: torch.device, **source: Any) -> Method:
    builder.precision = native_precision(device)
    return builder.build(Options.checked(options).given() | source)


def _searches_behind(method: Method, workdir: Workdir, db: str | None) -> Seen:
    """For typed settings that are a stored winner's. It makes no store where there is none."""
    if not options_of(method) or not (db or (workdir.root / SQLITE_FILE).exists()):
        return NOTHING
    with Database(workdir.root, db).read() as session:
        return searches_behind(session, method.key)

"""The method options that every command shares, and the method that they name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.encoder.hardware import pick_device, pick_precision
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import DEFAULT_MODEL, Method
from cdfsl_bench.records.spec import BackboneSpec, MethodSpec
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.store.tables import EntryRow
from cdfsl_bench.sweep.planning.methods import apply_options
from cdfsl_bench.weights.library import find_trained, method_weights, resolve_backbone


@dataclass(frozen=True)
class MethodOptions:
    """None leaves the default, or with `from_sweep` that row's value."""

    model: str | None = None
    checkpoint: str | Path | None = None
    image_size: int | None = None
    tau: Mapping[Any, float] = field(default_factory=dict)
    mask_cls_from: int | None = None
    mask_mode: str | None = None
    head: str | None = None
    from_sweep: str | None = None
    training_seed: int | None = None
    precision: str = "auto"
    device: str = "auto"


@dataclass(frozen=True)
class StoredRow:
    """The stored row that `--from` named."""

    sweep_id: int
    reference: str
    row: str
    selection: str | None
    # The sets whose labels the search saw, and the seed that split them. A source has no stored fingerprint.
    tuned_on: tuple[Data, ...]
    tuned_on_fingerprints: frozenset[str]
    split_seed: int

    def seen(self, images: ImageSet, workdir: Workdir) -> tuple[np.ndarray, list[str]]:
        """Which images of a whole set were open to the search, and the sets that have since changed or gone.

        Images are matched by content, so a copied or relabelled part of a target is found too.
        """
        seen, unchecked = np.zeros(len(images), bool), []
        targets = [images] if images.fingerprint in self.tuned_on_fingerprints else []
        for data in () if targets else self.tuned_on:
            try:
                target = open_data(data, workdir)
            except InputError:
                target = None
            known = self.tuned_on_fingerprints
            if target is not None and (not known or target.fingerprint in known):
                targets.append(target)
            else:
                unchecked.append(data.data)
        for target in targets:
            held_out = self.selection == "held-out-images"
            searched = split_for_search(target, self.split_seed).search if held_out else target
            seen |= np.isin(images.digests, searched.digests)
        return seen, unchecked


@dataclass(frozen=True)
class Choice:
    method: Method
    device: torch.device
    origin: StoredRow | None = None
    # The name of the stored row, if no option changed its method.
    row: str | None = None


def choose_method(options: MethodOptions, workdir: Workdir, db: str | None = None) -> Choice:
    device = pick_device(options.device)
    given = {name: value for name, value in vars(options).items() if value is not None}
    if "checkpoint" in given:
        given["checkpoint"] = str(given["checkpoint"])
    backbone = BackboneSpec.checked(
        {name: given[name] for name in BackboneSpec.model_fields if name in given}
    )
    changes = MethodSpec.checked(
        {name: given[name] for name in ("mask_cls_from", "mask_mode", "head") if name in given}
        | {"tau": dict(options.tau)}
    )
    origin = stored = None
    if options.from_sweep is None:
        if options.training_seed is not None:
            raise InputError("--training-seed picks one of a sweep's checkpoints. Add --from.")
        method = Method(
            backbone=resolve_backbone(
                options.model or DEFAULT_MODEL, backbone.checkpoint, backbone.image_size, workdir
            ),
            precision=pick_precision(backbone.precision, device),
        )
    else:
        if options.model or options.checkpoint:
            raise InputError("--from brings its own weights. Leave out --model and --checkpoint.")
        with Database(workdir.root, db).read() as session:
            stored, origin = _stored_method(session, options.from_sweep, options.training_seed)
        method = _on_other_settings(stored, options, backbone, workdir)
    method = apply_options(method, changes.given(), Path.cwd())
    return Choice(method, device, origin, origin.row if origin and method == stored else None)


def _on_other_settings(
    method: Method, options: MethodOptions, wanted: BackboneSpec, workdir: Workdir
) -> Method:
    """A stored method keeps its image size and precision unless others are asked for."""
    size = options.image_size or method.backbone.image_size
    precision = method.precision if wanted.precision == "auto" else wanted.precision
    if (size, precision) == (method.backbone.image_size, method.precision):
        return method
    model, checkpoint = method.backbone.model, method.backbone.checkpoint
    if method.training:
        # Size and precision are part of a training job's key, so its weights go on as a plain checkpoint.
        method_weights(method, workdir)
        checkpoint = str(find_trained(method, workdir))
    return method.replace(
        backbone=resolve_backbone(model, checkpoint, size, workdir), precision=precision, training=None
    )


def _stored_method(session: Session, reference: str, training_seed: int | None) -> tuple[Method, StoredRow]:
    """`reference` is SWEEP[:ROW], where ROW is a row's name, or NAME/DATASET if it differs by data set."""
    sweep_name, _, row = reference.partition(":")
    sweep = find_sweep(session, sweep_name)
    entries = session.scalars(
        select(EntryRow).filter_by(sweep_id=sweep.id, current=True).order_by(EntryRow.id)
    ).all()
    targets = [entry for entry in entries if entry.role == "target"]
    wanted = row or "tuned"
    named = [entry for entry in entries if wanted in (entry.name, f"{entry.name}/{entry.dataset}")]
    if not named:
        rows = list(dict.fromkeys(entry.name for entry in entries))
        way_out = suggest(wanted, rows) if rows else "It has no results yet."
        raise InputError(f'the sweep "{sweep_name}" has no row "{wanted}". {way_out}')
    methods = {entry: Method.model_validate(entry.result.method.definition) for entry in named}
    seeds = list(dict.fromkeys(method.training.seed for method in methods.values() if method.training))
    if training_seed is not None and training_seed not in seeds:
        raise InputError(
            f'"{wanted}" was not trained with seed {training_seed}. Its seeds: {seeds or "none"}.'
        )
    if training_seed is None and len(seeds) > 1:
        raise InputError(f'"{wanted}" was trained with seeds {seeds}. Pick one with --training-seed.')
    named = [
        entry
        for entry, method in methods.items()
        if training_seed is None or (method.training and method.training.seed == training_seed)
    ]
    if len({entry.result.method_key for entry in named}) > 1:
        choices = dict.fromkeys(f"{sweep_name}:{entry.name}/{entry.dataset}" for entry in named)
        raise InputError(f'"{reference}" names several methods. Choose from: {", ".join(choices)}.')

    entry, studies = named[0], {each.dataset for each in named}
    seen = {
        "held-out-images": [each for each in targets if each.dataset in studies],
        "leave-one-domain-out": [each for each in targets if {each.dataset} != studies],
        "not-held-out": named,
    }.get(entry.selection or "", [])
    tuned_on = [Data.model_validate(each.data) for each in seen]
    if entry.selection == "source-validation":
        tuned_on = [Data.model_validate(sweep.spec["source"]["data"]).replace(split="val")]
    return methods[entry], StoredRow(
        sweep.id,
        f"{sweep.name}@{sweep.run}:{wanted}",
        entry.name,
        entry.selection,
        tuple(dict.fromkeys(tuned_on)),
        frozenset(each.result.protocol.definition["fingerprint"] for each in seen),
        entry.result.protocol.definition["seed"],
    )

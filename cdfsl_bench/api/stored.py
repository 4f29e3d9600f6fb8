"""The stored row that `--from` names, and the images that its search could see."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.data.pools import split_for_search
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.store.sweeps import find_sweep
from cdfsl_bench.store.tables import EntryRow


@dataclass(frozen=True)
class StoredRow:
    method: Method
    sweep_id: int
    reference: str
    name: str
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
            seen |= images.among(searched)
        return seen, unchecked


def find_row(session: Session, reference: str, training_seed: int | None) -> StoredRow:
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
    return StoredRow(
        methods[entry],
        sweep.id,
        f"{sweep.name}@{sweep.run}:{wanted}",
        entry.name,
        entry.selection,
        tuple(dict.fromkeys(tuned_on)),
        frozenset(each.result.protocol.definition["fingerprint"] for each in seen),
        entry.result.protocol.definition["seed"],
    )

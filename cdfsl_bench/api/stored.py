"""The stored row that `--from` names, and the images that its search could see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
from cdfsl_bench.records.protocol import REPORT_POOLS
from cdfsl_bench.store.sweeps import EVALUATE, find_sweep
from cdfsl_bench.store.tables import EntryRow, ResultRow, SweepRow


@dataclass(frozen=True)
class Searched:
    """A set whose labels a search saw. A source has no stored fingerprint."""

    name: str
    data: Data
    fingerprint: str | None


@dataclass(frozen=True)
class StoredRow:
    method: Method
    sweep_id: int
    reference: str
    name: str
    selection: str | None = None
    searched: tuple[Searched, ...] = ()
    split_seed: int = 0
    labels: int | None = None
    # The targets that its own sweep reported it on.
    reported: frozenset[str] = frozenset()

    def check_weights(self, workdir: Workdir) -> None:
        if self.method.training and not workdir.find_trained(self.method.weights_key):
            sweep = self.reference.partition(":")[0]
            raise InputError(
                f'the weights that the row "{self.name}" of {sweep} was trained to are not in {workdir.root}. '
                "Use the sweep's --workdir, or have them sent: "
                f"`cdfsl-bench export SWEEP FILE --checkpoints` there, then `cdfsl-bench import FILE` here."
            )

    def seen(self, images: ImageSet, workdir: Workdir) -> tuple[np.ndarray, list[str]]:
        """Which images of a whole set were open to the search, and the sets that have since changed or gone.

        Images are matched by content, so a copied or relabelled part of a target is found too.
        """
        seen, unchecked = np.zeros(len(images), bool), []
        for each in self.searched:
            try:
                target = images if each.fingerprint == images.fingerprint else open_data(each.data, workdir)
            except InputError:
                target = None
            if target is None or each.fingerprint not in (None, target.fingerprint):
                unchecked.append(each.data.data)
            elif self.selection in REPORT_POOLS:
                seen |= images.among(split_for_search(target, self.split_seed, self.selection).search)
            else:
                seen |= images.among(target)
        return seen, unchecked

    def marks(self, images: ImageSet, pool: ImageSet, workdir: Workdir) -> dict[str, Any]:
        """What an entry must say of this row's search, where it is scored on a pool of these images."""
        if self.selection is None:
            return {}
        seen, unchecked = self.seen(images, workdir)
        if pool.among(images.subset(seen)).any():
            return {"selection": "not-held-out", "labels": self.labels}
        if images.fingerprint in self.reported:
            return {"selection": self.selection, "labels": self.labels}
        marks = {
            "selection": "other-data",
            "tuned_on": ", ".join(each.name for each in self.searched) or "other data",
        }
        if self.selection == "source-validation":  # That rule saw no target, so it is true of any.
            marks = {"selection": self.selection}
        if unchecked:
            marks["note"] = (
                f"{', '.join(unchecked)} has changed or gone, so we could not check that these are other images."
            )
        return marks


def find_row(session: Session, reference: str, training_seed: int | None) -> StoredRow:
    """`reference` is SWEEP[:ROW]. ROW is a row's name, NAME/DATASET if it differs by data set, or a method's key."""
    sweep_name, _, row = reference.partition(":")
    sweep, wanted = find_sweep(session, sweep_name), row or "tuned"
    entries = session.scalars(select(EntryRow).filter_by(sweep_id=sweep.id).order_by(EntryRow.id)).all()
    current = [entry for entry in entries if entry.current]
    named = [entry for entry in current if wanted in (entry.name, f"{entry.name}/{entry.dataset}")]
    named = named or [entry for entry in entries if entry.result.method_key == wanted]
    if not named:
        rows = list(dict.fromkeys(entry.name for entry in current))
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
        # Under `evaluate`, several methods share a name and a data set.
        choices = dict.fromkeys(
            each.result.method_key if sweep.name == EVALUATE else f"{each.name}/{each.dataset}"
            for each in named
        )
        listed = ", ".join(f"{sweep_name}:{each}" for each in choices)
        raise InputError(f'"{reference}" names several methods. Choose from: {listed}.')
    entry = named[0]
    found: dict[str, Any] = {
        "method": methods[entry],
        "sweep_id": sweep.id,
        "reference": f"{sweep.name}@{sweep.run}:{wanted}",
        "name": entry.name,
    }
    if entry.selection and sweep.name == EVALUATE:
        # `evaluate` searches nothing, so what this method saw stands with the sweep that chose it.
        chosen = (
            select(EntryRow)
            .join(ResultRow)
            .join(SweepRow)
            .where(ResultRow.method_key == entry.result.method_key)
        )
        if first := session.scalar(
            chosen.where(SweepRow.name != EVALUATE, EntryRow.selection.is_not(None)).order_by(EntryRow.id)
        ):
            sweep = first.sweep
            entries = session.scalars(
                select(EntryRow).filter_by(sweep_id=sweep.id).order_by(EntryRow.id)
            ).all()
            named = [
                each
                for each in entries
                if (each.name, each.result.method_key) == (first.name, first.result.method_key)
            ]
    return StoredRow(**found, **_search_of(sweep, entries, named))


def _search_of(sweep: SweepRow, entries: Sequence[EntryRow], named: Sequence[EntryRow]) -> dict[str, Any]:
    """What chose the entries in `named`, among all of their sweep's."""
    entry, targets = named[0], [each for each in entries if each.role == "target"]
    # On the source's classes, a winner's entry leads to its targets through its trial.
    own = [each for each in targets if each in named or (entry.trial_id and each.trial_id == entry.trial_id)]
    studies = {each.dataset for each in own}
    seen = {
        **dict.fromkeys(REPORT_POOLS, own),
        "leave-one-domain-out": [each for each in targets if {each.dataset} != studies],
        "not-held-out": own,
    }.get(entry.selection or "", [])
    searched = [Searched(each.dataset, Data.model_validate(each.data), _fingerprint(each)) for each in seen]
    if entry.selection == "source-validation" and sweep.spec:
        source = Data.model_validate(sweep.spec["source"]["data"]).replace(split="val")
        searched = [Searched("the source's validation classes", source, None)]
    return {
        "selection": entry.selection,
        "searched": tuple(dict.fromkeys(searched)),
        "split_seed": entry.result.protocol.definition["seed"],
        "labels": entry.labels,
        "reported": frozenset(_fingerprint(each) for each in own if each.selection != "other-data"),
    }


def _fingerprint(entry: EntryRow) -> str:
    return entry.result.protocol.definition["fingerprint"]

"""The stored row that `--from` names."""

from collections import defaultdict
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import ImageSet
from cdfsl_bench.records.base import suggest
from cdfsl_bench.records.data import Data, Prompts
from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.protocol import Protocol
from cdfsl_bench.records.seen import Seen
from cdfsl_bench.store.seen import load_seen
from cdfsl_bench.store.sweeps import EVALUATE, find_sweep
from cdfsl_bench.store.tables import EntryRow


@dataclass(frozen=True)
class StoredRow:
    method: Method
    sweep_id: int
    reference: str
    name: str
    seen: Seen
    # By a set's fingerprint: what other rows of its table had seen there, which it was not scored on either.
    left_out: dict[str, Seen]
    # By a set's fingerprint: the names and templates that it was scored with there.
    prompts: dict[str, Prompts]

    def named(self, data: Data, images: ImageSet) -> tuple[Data, ImageSet]:
        """The set with this row's names and templates, but for those that `data` gives."""
        if (own := self.prompts.get(images.fingerprint)) is None:
            return data, images
        changed = {
            label: name for label, name in own.names.items() if name != images.prompts.names.get(label)
        }
        if changed and not data.names:
            data = data.replace(names=changed)
        if own.templates != images.prompts.templates and not data.template:
            data = data.replace(template=own.templates)
        names = images.prompts.names | (changed if data.names == changed else {})
        prompts = Prompts(names=dict(sorted(names.items())), templates=data.template or own.templates)
        return data, replace(images, prompts=prompts)

    def check_weights(self, workdir: Workdir) -> None:
        if self.method.training and not workdir.find_trained(self.method.weights_key):
            sweep = self.reference.partition(":")[0]
            raise InputError(
                f'the weights that the row "{self.name}" of {sweep} was trained to are not in {workdir.root}. '
                "Use the sweep's --workdir, or have them sent: "
                f"`cdfsl-bench export SWEEP FILE --checkpoints` there, then `cdfsl-bench import FILE` here."
            )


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
    # A key may name a baseline and a winner that equals it. The method then owes nothing to the search.
    unchosen = [entry for entry in named if not any(use["by"] == "search" for use in entry.seen)]
    named = unchosen or named
    protocols = {entry: Protocol.model_validate(entry.result.protocol.definition) for entry in named}
    left_out = {each.fingerprint: load_seen(session, entry.left_out) for entry, each in protocols.items()}
    prompts = {each.fingerprint: each.prompts for each in protocols.values() if each.prompts}
    seen = load_seen(session, (use for entry in named for use in entry.seen))
    first = named[0]
    return StoredRow(
        methods[first], sweep.id, f"{sweep.name}@{sweep.run}:{wanted}", first.name, seen, left_out, prompts
    )


def find_varied(session: Session, reference: str) -> dict[str, dict[int | None, StoredRow]]:
    """`reference` is SWEEP:METHOD, for a method with `vary`. Returns its rows by name and by training seed."""
    sweep_name, _, wanted = reference.partition(":")
    sweep = find_sweep(session, sweep_name)
    entries = session.scalars(
        select(EntryRow).filter_by(sweep_id=sweep.id, current=True).order_by(EntryRow.position, EntryRow.id)
    )
    families: dict[str, dict[str, set[int | None]]] = defaultdict(lambda: defaultdict(set))
    for entry in entries:
        if entry.varied:
            training = Method.model_validate(entry.result.method.definition).training
            families[entry.varied["method"]][entry.name].add(training.seed if training else None)
    if wanted not in families:
        way_out = suggest(wanted, families) if families else "Give one of its methods a `vary`."
        raise InputError(f'the sweep "{sweep_name}" varies no method "{wanted}". {way_out}')
    return {
        name: {seed: find_row(session, f"{sweep_name}:{name}", seed) for seed in seeds}
        for name, seeds in families[wanted].items()
    }

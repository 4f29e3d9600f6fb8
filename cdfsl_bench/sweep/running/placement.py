"""How much of a node each kind of work asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import Resources

# Batches stop growing with the threads here.
MOST_CORES_A_TRIAL = 8


@dataclass(frozen=True)
class Node:
    id: str
    cpus: float
    # Those that Ray counts, if PyTorch can use them.
    gpus: float
    # What it computes in natively. Only someone else's cluster is asked.
    precision: str | None = None
    # Whether Ray counts GPUs here that PyTorch cannot use.
    broken: bool = False


@dataclass(frozen=True)
class Share:
    cpus: float
    gpus: float

    def fits(self, node: Node) -> int:
        """How many of these the node can run at once."""
        by_cpu = int(node.cpus / self.cpus + 1e-9)
        return min(by_cpu, int(node.gpus) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpu


@dataclass(frozen=True)
class Placement:
    trial: Share
    training: Share
    concurrent_trials: int
    nodes: Sequence[Node]

    def room(self, share: Share) -> int:
        return sum(map(share.fits, self.nodes))

    def share_for(self, trains: bool) -> Share:
        return self.training if trains else self.trial

    def has_room(self, taken: Sequence[Share], share: Share) -> bool:
        """Whether one more job fits beside those that run. Ray finds its node."""
        shares = [*taken, share]
        return (
            shares.count(share) <= self.room(share)
            and sum(each.cpus for each in shares) <= sum(node.cpus for node in self.nodes) + 1e-9
            and sum(each.gpus for each in shares) <= sum(node.gpus for node in self.nodes) + 1e-9
        )


def place(wanted: Resources, nodes: Sequence[Node], training_jobs: int, fits: int = 0) -> Placement:
    """By default: one GPU each where there are any; else a core a trial, and the cores shared out for training.

    A gradient search is one long trial after another, so the cores are shared out among those `fits` too.
    """
    gpus, cores = float(any(node.gpus for node in nodes)), [node.cpus for node in nodes] or [1]

    def share_of(cpus: float | None, own_gpus: float | None, jobs: int, most: float) -> Share:
        own_gpus = gpus if own_gpus is None else own_gpus
        spread = 1 if own_gpus or not jobs else int(max(1, min(most, *cores, sum(cores) // jobs)))
        return Share(cpus or spread, own_gpus)

    trial = share_of(wanted.cpus_per_trial, wanted.gpus_per_trial, fits, MOST_CORES_A_TRIAL)
    training = share_of(wanted.cpus_per_training, wanted.gpus_per_training, training_jobs, math.inf)
    for kind, share in (("trial", trial), ("training", training))[: 2 if training_jobs else 1]:
        if not any(share.fits(node) for node in nodes):
            raise InputError(
                f"no node has {share.cpus:g} CPUs and {share.gpus:g} GPUs. "
                f"Lower resources.cpus_per_{kind} or resources.gpus_per_{kind}, or add a node."
            )
    return Placement(trial, training, wanted.max_concurrent_trials or sum(map(trial.fits, nodes)), nodes)

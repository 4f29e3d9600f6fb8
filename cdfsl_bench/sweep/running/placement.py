"""How much of a node each kind of work asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import Resources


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


def place(wanted: Resources, nodes: Sequence[Node], training_jobs: int) -> Placement:
    """By default: one GPU each where there are any; else a core a trial, and the cores shared out for training."""
    gpus = float(any(node.gpus for node in nodes))
    trial = Share(
        wanted.cpus_per_trial or 1, gpus if wanted.gpus_per_trial is None else wanted.gpus_per_trial
    )
    # Someone who keeps trials off the GPUs has not asked for one to fit temperatures on.
    default = gpus if training_jobs or trial.gpus else 0
    training_gpus = default if wanted.gpus_per_training is None else wanted.gpus_per_training
    cores = [node.cpus for node in nodes] or [1]
    spread = (
        trial.cpus if training_gpus else int(max(1, min(min(cores), sum(cores) // max(training_jobs, 1))))
    )
    training = Share(wanted.cpus_per_training or spread, training_gpus)
    for kind, share in (("trial", trial), ("training", training)):
        if any(share.fits(node) for node in nodes):
            continue
        if kind == "training" and not training_jobs:
            training = trial
            continue
        raise InputError(
            f"no node has {share.cpus:g} CPUs and {share.gpus:g} GPUs. "
            f"Lower resources.cpus_per_{kind} or resources.gpus_per_{kind}, or add a node."
        )
    return Placement(trial, training, wanted.max_concurrent_trials or sum(map(trial.fits, nodes)), nodes)

"""How much of a node each kind of work asks for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import Resources

# Batches stop growing with the threads here.
MOST_CORES_A_TRIAL = 8


class Node(NamedTuple):
    cpus: float
    # Those that Ray counts, if PyTorch can use them.
    gpus: float
    # What it computes in natively. Only someone else's cluster is asked.
    precision: str | None = None


class Share(NamedTuple):
    cpus: float
    gpus: float

    def room(self, nodes: Sequence[Node]) -> int:
        """How many of these the nodes can run at once."""
        by_gpu = int(1 / self.gpus + 1e-9) if self.gpus else None
        by_cpu = [int(node.cpus / self.cpus + 1e-9) for node in nodes]
        if by_gpu is None:
            return sum(by_cpu)
        return sum(min(count, int(node.gpus) * by_gpu) for count, node in zip(by_cpu, nodes, strict=True))

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"


class Placement(NamedTuple):
    trial: Share
    training: Share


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
    return Placement(trial, training)


def check_fits(placement: Placement, nodes: Sequence[Node], training_jobs: int) -> None:
    """For a cluster that cannot grow."""
    shares = {"trial": placement.trial}
    if training_jobs:
        shares["training"] = placement.training
    for kind, share in shares.items():
        if not share.room(nodes):
            raise InputError(
                f"this machine lacks {share}. Lower resources.cpus_per_{kind} or gpus_per_{kind}."
            )

"""What a cluster's nodes can do, and how much of one each kind of work asks for."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.method import Precision
from cdfsl_bench.records.spec import Resources


@dataclass(frozen=True)
class Share:
    cpus: float
    gpus: float

    def fits(self, node: dict[str, Any]) -> int:
        """How many of these the node can run at once."""
        have = node["Resources"]
        by_cpu = int(have.get("CPU", 0) / self.cpus + 1e-9)
        return min(by_cpu, int(have.get("GPU", 0)) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpu


@dataclass(frozen=True)
class Placement:
    trial: Share
    training: Share
    concurrent_trials: int
    nodes: Sequence[dict[str, Any]]

    def room(self, share: Share) -> int:
        return sum(map(share.fits, self.nodes))


def place(wanted: Resources, training_jobs: int) -> Placement:
    """By default: one GPU each where there are any; else a core a trial, and the cores shared out for training."""
    nodes = _working_nodes()
    gpus = float(any(node["Resources"].get("GPU") for node in nodes))
    trial = Share(
        wanted.cpus_per_trial or 1, gpus if wanted.gpus_per_trial is None else wanted.gpus_per_trial
    )
    training_gpus = gpus if wanted.gpus_per_training is None else wanted.gpus_per_training
    cores = [node["Resources"]["CPU"] for node in nodes] or [1]
    spread = 1 if training_gpus else max(1, min(min(cores), sum(cores) // max(training_jobs, 1)))
    training = Share(wanted.cpus_per_training or int(spread), training_gpus)
    for kind, share in (("trial", trial), ("training", training))[: 2 if training_jobs else 1]:
        if not any(share.fits(node) for node in nodes):
            raise InputError(
                f"no node has {share.cpus:g} CPUs and {share.gpus:g} GPUs. "
                f"Lower resources.cpus_per_{kind} or resources.gpus_per_{kind}, or add a node."
            )
    return Placement(trial, training, wanted.max_concurrent_trials or sum(map(trial.fits, nodes)), nodes)


def check_nodes(workdir: Path, paths: Sequence[str], wanted: Resources) -> Precision:
    """Refuse a cluster on which some node could not work. Returns the precision that all of them have natively."""
    marker = workdir / f".probe-{uuid.uuid4().hex}"
    version = metadata.version("cdfsl-bench")
    nodes = _working_nodes()
    on_gpus = wanted.gpus_per_trial != 0 and any(node["Resources"].get("GPU") for node in nodes)

    # Nested, so that it travels by value and runs on a node that lacks this package.
    def probe() -> tuple[list[str], str]:
        from importlib import metadata
        from pathlib import Path

        lacks = [f"the data {path}" for path in paths if not Path(path).exists()]
        if not marker.exists():
            lacks.append(f"the shared work folder {marker.parent}")
        try:
            from cdfsl_bench.encoder.hardware import native_precision, pick_device

            if metadata.version("cdfsl-bench") != version:
                raise ImportError(f"it has {metadata.version('cdfsl-bench')}")
        except ImportError as error:
            return [*lacks, f"cdfsl-bench {version} ({error})"], "fp32"
        return lacks, native_precision(pick_device("auto" if on_gpus else "cpu"))

    marker.touch()
    try:
        task = ray.remote(num_cpus=0, max_calls=1)(probe)
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        answers = ray.get(
            [task.options(name="check node", scheduling_strategy=each).remote() for each in places]
        )
    finally:
        marker.unlink()
    problems = [
        f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]}) "
        f"lacks {', '.join(lacks)}."
        for node, (lacks, _) in zip(nodes, answers, strict=True)
        if lacks
    ]
    if problems:
        raise InputError(
            "\n".join([*problems, "Every node needs the package, and the same paths as the driver."])
        )
    used = [
        precision
        for node, (_, precision) in zip(nodes, answers, strict=True)
        if not on_gpus or node["Resources"].get("GPU")
    ]
    return "fp32" if "fp32" in used else "bf16"


def _working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]

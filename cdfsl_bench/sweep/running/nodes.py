"""What a cluster's nodes can really do, found by asking each one."""

import uuid
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cdfsl_bench.records.errors import InputError
from cdfsl_bench.records.spec import Resources
from cdfsl_bench.sweep.running.placement import Node


def survey_nodes(
    workdir: Path, paths: Sequence[str], wanted: Resources, say: Callable[[str], object], *, private: bool
) -> list[Node]:
    """Refuse a cluster on which some node could not work. GPUs that PyTorch cannot use are not counted."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    counted = [
        0 if wanted.gpus_per_trial == wanted.gpus_per_training == 0 else node["Resources"].get("GPU", 0)
        for node in nodes
    ]
    if private and not any(counted):
        return [Node(node["NodeID"], node["Resources"]["CPU"], 0) for node in nodes]
    found, lacking, faults = [], [], []
    for node, gpus, (lacks, fault, precision) in zip(
        nodes, counted, _ask(nodes, counted, workdir, paths, wanted, private=private), strict=True
    ):
        name = f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"
        lacking += [f"{name} lacks {', '.join(lacks)}."] if lacks else []
        faults += (
            [f"Ray counts {gpus:g} GPU(s) on {'this machine' if private else name}, but {fault}"]
            if fault
            else []
        )
        found.append(
            Node(node["NodeID"], node["Resources"]["CPU"], 0 if fault else gpus, precision, bool(fault))
        )
    if lacking:
        raise InputError(
            "\n".join([*lacking, "Every node needs the package, and the same paths as the driver."])
        )
    usable = any(node.gpus for node in found)
    if faults and not usable and (wanted.gpus_per_trial or wanted.gpus_per_training):
        raise InputError(
            "\n".join([*faults, "To run on the CPUs, remove gpus_per_trial and gpus_per_training."])
        )
    for fault in faults:
        say(f"note: {fault} The sweep uses {'the other GPUs' if usable else 'all the CPUs'}.")
    return found


def _ask(
    nodes: Sequence[Any],
    gpus: Sequence[float],
    workdir: Path,
    paths: Sequence[str],
    wanted: Resources,
    *,
    private: bool,
) -> list[tuple[list[str], str | None, str]]:
    """For each node: what it lacks, what is wrong with its GPUs, and its native precision."""
    marker, version = workdir / f".probe-{uuid.uuid4().hex}", metadata.version("cdfsl-bench")
    trials_on_gpus = wanted.gpus_per_trial != 0

    # Nested, so that it travels by value and runs on a node that lacks this package.
    def probe(has_gpus: bool) -> tuple[list[str], str | None, str]:
        from importlib import metadata
        from pathlib import Path

        lacks = [f"the data {path}" for path in paths if not Path(path).exists()]
        if not marker.exists():
            lacks.append(f"the shared work folder {marker.parent}")
        try:
            from cdfsl_bench.encoder.devices import BUSY, cuda_fault, first_free_gpu
            from cdfsl_bench.encoder.hardware import likely_device, native_precision

            if metadata.version("cdfsl-bench") != version:
                raise ImportError(f"it has {metadata.version('cdfsl-bench')}")
        except ImportError as error:
            return [*lacks, f"cdfsl-bench {version} ({error})"], None, "fp32"
        fault = cuda_fault() if has_gpus else None
        # On a shared cluster, a busy GPU's holder is most likely another Ray job, and Ray waits for that.
        if has_gpus and private and not fault and first_free_gpu() is None:
            fault = BUSY
        return lacks, fault, native_precision(likely_device(gpus=has_gpus and trials_on_gpus and not fault))

    marker.touch()
    try:
        # Its process ends after the one call, and takes its hold on the GPUs with it.
        task = ray.remote(num_cpus=0, max_calls=1)(probe)
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        return ray.get(
            [
                task.options(name="check node", scheduling_strategy=place).remote(bool(count))
                for place, count in zip(places, gpus, strict=True)
            ]
        )
    finally:
        marker.unlink()

"""A sweep's way into its cluster."""

from pathlib import Path

from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.cluster import Cluster, token_file
from cdfsl_bench.sweep.running.placement import Node


def join_cluster(plan: Plan, run_log: RunLog, cluster: Cluster) -> list[Node]:
    """Start or join Ray, say where its dashboard is, and survey its nodes."""
    spec, root, private = plan.spec, plan.workdir.root, cluster.address is None
    url = cluster.join(f"cdfsl-bench sweep {spec.name}")
    run_log.update(ray_dashboard=url)
    if url:
        run_log.say(f"Ray dashboard: {url}" + (f" (token in {token_file(root)})" if private else ""))
    from cdfsl_bench.sweep.running.nodes import survey_nodes

    sets = [*spec.targets, *([spec.source.data] if spec.source else [])]
    paths = [each.data for each in sets if Path(each.data).is_absolute()]
    return survey_nodes(root, paths, spec.resources, run_log.say, private=private)


def common_precision(nodes: list[Node]) -> str:
    """What every node that will get work has natively."""
    used = [node for node in nodes if node.gpus] or nodes
    return "bf16" if all(node.precision == "bf16" for node in used) else "fp32"

"""A sweep's way into its cluster."""

from pathlib import Path

from cdfsl_bench.sweep.books import Books
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.running.cluster import Cluster, token_file
from cdfsl_bench.sweep.running.placement import Node


def join_cluster(plan: Plan, books: Books, cluster: Cluster) -> list[Node]:
    """Start or join Ray, say where its dashboard is, and survey its nodes."""
    spec, root, private = plan.spec, plan.workdir.root, cluster.address is None
    url = cluster.join(f"cdfsl-bench sweep {spec.name}")
    books.update(ray_dashboard=url)
    if url:
        books.say(f"Ray dashboard: {url}" + (f" (token in {token_file(root)})" if private else ""))
    from cdfsl_bench.sweep.running.nodes import survey_nodes

    sets = [*spec.targets, *([spec.source.data] if spec.source else [])]
    paths = [each.data for each in sets if Path(each.data).is_absolute()]
    return survey_nodes(root, paths, spec.resources, books.say, private=private)


def common_precision(nodes: list[Node]) -> str:
    """What every node that will get work has natively."""
    used = [node for node in nodes if node.gpus] or nodes
    return "bf16" if all(node.precision == "bf16" for node in used) else "fp32"

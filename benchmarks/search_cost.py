"""The wall time of a real sweep's search, from the first trial's start to the last one's end, on Ray."""

import time

from cdfsl_bench.cache import Workdir
from cdfsl_bench.progress import progress_bars
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.books import open_books
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.running.cluster import Cluster
from cdfsl_bench.sweep.running.jobs import Job, Jobs
from cdfsl_bench.sweep.searching.search import Search


def run_search(plan: Plan) -> tuple[float, Search]:
    """The search alone. Starting Ray and its first worker is left out, since `start` measures that."""
    with progress_bars(quiet=True) as bars, open_books(plan, Database(plan.workdir.root), bars) as books:
        plan.settle_precision(None)
        search = Search(plan, books)
        with Cluster(plan.workdir.root) as cluster, Jobs(plan, books, cluster) as jobs:
            jobs.add(
                Job("start", "start", "device_is_spoiled", (), lambda _: None, [plan.rows.pretrained()], [])
            )
            jobs.finish()
            started = time.perf_counter()
            search.run(jobs)
            return time.perf_counter() - started, search


def time_search(data: str, precision: str, workdir: Workdir) -> tuple[float, int]:
    """The seconds that `frozen.yaml` searches for, and the images in its pool."""
    plan = Plan(read_sweep("frozen", [data], [f"backbone.precision={precision}"]), workdir)
    seconds, search = run_search(plan)
    assert all(row.state == "complete" for rows in search.trials.values() for row in rows)
    return seconds, len(plan.studies[0].pools[0].images)

"""The wall time of a real sweep's search, from the first trial's start to the last one's end, on Ray."""

import time

from cdfsl_bench.cache import Workdir
from cdfsl_bench.progress import progress_bars
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.run_log import open_run_log
from cdfsl_bench.sweep.running.cluster import Cluster
from cdfsl_bench.sweep.running.jobs import Job, Jobs, Room
from cdfsl_bench.sweep.running.nodes import Nodes
from cdfsl_bench.sweep.running.tuning import run_jobs
from cdfsl_bench.sweep.searching.search import Search
from cdfsl_bench.sweep.trainings import Trainings


def run_search(plan: Plan) -> tuple[float, Search]:
    """The search alone. Starting Ray and its first worker is left out, since `start` measures that."""
    with (
        Cluster(plan.workdir.root) as cluster,
        progress_bars(quiet=True) as bars,
        open_run_log(plan, Database(plan.workdir.root), bars) as run_log,
        Nodes(plan, run_log, cluster) as nodes,
        Jobs(plan.workdir, run_log) as jobs,
    ):
        plan.settle_precision(None)
        search, moments = Search(plan, run_log, jobs, Trainings(plan, run_log, jobs)), []
        fits = len(plan.studies) if plan.spec.search.sampler == "gradient" else 0
        placement = nodes.place(0, fits)

        def begin(_: object) -> None:
            moments.append(time.perf_counter())
            search.start()

        def refill(room: Room) -> None:
            if search.done:
                moments.append(time.perf_counter())
            elif moments:
                search.add_trial(room)

        jobs.add(Job("start", "start", "evaluate", (None, []), begin))
        jobs.refill = refill
        run_jobs(plan.spec, jobs, run_log, nodes, placement, [])
    return moments[1] - moments[0], search


def time_search(data: str, model: str, precision: str, workdir: Workdir) -> tuple[float, int]:
    """The seconds that `frozen.yaml` searches for, and the images in its pool."""
    plan = Plan(
        read_sweep("frozen", [data], [f"backbone.model={model}", f"backbone.precision={precision}"]), workdir
    )
    seconds, search = run_search(plan)
    assert all(row.state == "complete" for rows in search.trials.values() for row in rows)
    return seconds, len(plan.studies[0].pools[0].images)

"""Carrying a plan out. The store says what is left, and Ray starts only if something is."""

from cdfsl_bench.progress import Bars
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.reporting import Reports
from cdfsl_bench.sweep.run_log import open_run_log
from cdfsl_bench.sweep.running.cluster import Cluster
from cdfsl_bench.sweep.running.jobs import Jobs, Room
from cdfsl_bench.sweep.running.nodes import Nodes
from cdfsl_bench.sweep.searching.search import Search
from cdfsl_bench.sweep.startup import collector_paused
from cdfsl_bench.sweep.trainings import Trainings


def run_plan(plan: Plan, database: Database, cluster: Cluster, bars: Bars) -> tuple[int, dict[str, str]]:
    """Returns the run's id, and the causes of any work that failed while the rest went on.

    Each job starts once what it needs exists, so trainings, baselines, trials and reports overlap.
    """
    spec = plan.spec
    with (
        open_run_log(plan, database, bars) as run_log,
        Jobs(plan.workdir, run_log) as jobs,
        Nodes(plan, run_log, cluster) as nodes,
    ):
        precision = run_log.run.precision
        if not precision and spec.backbone.precision == "auto" and cluster.address:
            precision = nodes.common_precision()
        plan.settle_precision(precision)
        run_log.table = plan.fixed_evaluations(run_log.searches_behind)
        trainings = Trainings(plan, run_log, jobs)
        search, reports = Search(plan, run_log, jobs, trainings), Reports(plan, run_log, jobs, trainings)
        run_log.update(precision=plan.builder.precision, trials=search.total)

        def report_winners() -> None:
            for study, winner in search.new_winners():
                reports.add_winner(study, winner)

        def refill(room: Room) -> None:
            search.add_trial(room)
            report_winners()

        jobs.refill = refill
        reports.add_evaluations("baselines", run_log.table)
        report_winners()
        if jobs.waiting or not search.done:
            cluster.prepare()
            with collector_paused():  # While Ray starts.
                from cdfsl_bench.sweep.running.callbacks import load_callbacks
                from cdfsl_bench.sweep.running.tuning import run_jobs

                callbacks = load_callbacks(spec, plan.folder)
                search.start()
            fits = len(plan.studies) if spec.search and spec.search.sampler == "gradient" else 0
            run_jobs(
                spec, jobs, run_log, nodes, nodes.place(trainings.expected(not search.done), fits), callbacks
            )
        run_log.save_results([])
    return run_log.run.id, run_log.failures

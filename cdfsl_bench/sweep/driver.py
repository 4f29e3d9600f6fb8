"""Carrying a plan out, phase by phase. The store says what is left, and Ray starts only if something is."""

from cdfsl_bench.progress import Bars
from cdfsl_bench.store.database import Database
from cdfsl_bench.sweep.books import open_books
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.reporting import add_evaluations, report_winner
from cdfsl_bench.sweep.running.cluster import Cluster
from cdfsl_bench.sweep.running.jobs import Jobs
from cdfsl_bench.sweep.searching.search import Search


def run_plan(plan: Plan, database: Database, cluster: Cluster, bars: Bars) -> tuple[int, dict[str, str]]:
    """Returns the run's id, and the causes of any work that failed while the rest went on.

    A phase queues its jobs, and each job starts once what it needs exists, so phases overlap.
    """
    with open_books(plan, database, bars) as books, Jobs(plan, books, cluster) as jobs:
        precision = books.run.precision
        if not precision and plan.spec.backbone.precision == "auto" and cluster.address:
            precision = jobs.join_cluster()
        plan.settle_precision(precision)
        search = Search(plan, books)
        books.update(precision=plan.builder.precision, trials=search.total)
        books.table = plan.fixed_evaluations(books.searches_behind)
        baselines = books.missing(books.table)

        jobs.train([*([] if search.done else plan.searched_methods()), *(each.method for each in baselines)])
        add_evaluations("baselines", baselines, books, jobs)
        search.run(jobs)
        for study, winner in search.choose_winners(jobs):
            report_winner(plan, study, winner, books, jobs)
        jobs.finish()
        books.save_results([])
    return books.run.id, books.failures

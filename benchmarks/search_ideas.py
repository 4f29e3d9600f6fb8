"""Which way of searching keeps the most of its gain on other images?

    python -m benchmarks.search_ideas eurosat.zip

Each split seed runs in a process of its own, one trial at a time and without Ray.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data.pools import cap
from cdfsl_bench.encoder.hardware import pick_device, prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.progress import progress_bars
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import open_run
from cdfsl_bench.sweep.planning.file import read_sweep
from cdfsl_bench.sweep.planning.plan import Plan
from cdfsl_bench.sweep.searching.scorer import Scorer
from cdfsl_bench.sweep.searching.search import Outcome, Search, ranked, work_for

COMMON = [
    "protocol.shots=5",
    "search.images_per_class=30",
    "search.finalists=5",
    "search.space={tau: {low: 0, high: 2}}",
]
IDEAS = {
    "blockwise": [],
    "blockwise, tau up to 1": ["search.space.tau.high=1"],
    "tpe": ["search.sampler=tpe"],
    "gp": ["search.sampler=gp"],
    "gp, pruned at 3 points": ["search.sampler=gp", "search.prune_margin=3"],
}
REPORT_IMAGES_PER_CLASS = 100


def try_idea(plan: Plan, evaluator: Evaluator) -> tuple[float, float, float, float]:
    """The gain on the search pool; the best trial's and the best finalist's on report images; the seconds."""
    plan.settle_precision(None)
    [study], [column] = plan.studies, plan.columns
    database, scorer = Database(plan.workdir.root), Scorer(evaluator)
    run = database.write(lambda session: open_run(session, "ideas", plan.key, spec={}, status="running"))
    one_worker: Any = SimpleNamespace(
        ready=lambda methods: True, placement=SimpleNamespace(concurrent_trials=1)
    )
    started = time.perf_counter()
    with progress_bars(quiet=True) as bars:
        search = Search(plan, database, run.id, [], one_worker, bars)
        while work := search.take():
            search.record(work, Outcome(*scorer.score(work, study.pools)))
    seconds, trials = time.perf_counter() - started, search.trials[study.name]
    best = ranked(trials)
    finalist = max(best[:5], key=lambda row: scorer.score(work_for(plan, row), study.fresh)[0])
    pool, [protocol] = column.pool.subset(cap(column.pool, REPORT_IMAGES_PER_CLASS, 0)), column.protocols

    def reported(row: Any) -> float:
        [method] = plan.trial_methods(row.params)
        return evaluator.accuracy(
            method, evaluator.features(method, pool, protocol.preprocessing), pool.labels, protocol
        )

    base = reported(trials[0])
    return best[0].score - trials[0].score, reported(best[0]) - base, reported(finalist) - base, seconds


def try_ideas(data: str, seed: int) -> list[tuple[float, ...]]:
    prepare_process(1)
    with tempfile.TemporaryDirectory() as folder:
        workdir = Workdir(Path(folder))
        files = [
            read_sweep("frozen", [data], [*COMMON, f"protocol.seed={seed}", *idea]) for idea in IDEAS.values()
        ]
        return [try_idea(Plan(file, workdir), Evaluator(workdir, pick_device())) for file in files]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        by_seed = list(processes.map(try_ideas, [arguments.data] * len(arguments.seeds), arguments.seeds))
    print(
        "| Search | Gain on the search pool | On other images | With 5 finalists | Seconds |\n|---|---|---|---|---|"
    )
    for name, runs in zip(IDEAS, zip(*by_seed, strict=True), strict=True):
        *gains, seconds = zip(*runs, strict=True)
        cells = [", ".join(f"{gain:+.1f}" for gain in each) for each in gains]
        print(f"| {name} | {' | '.join(cells)} | {fmean(seconds):.0f} |")


if __name__ == "__main__":
    main()

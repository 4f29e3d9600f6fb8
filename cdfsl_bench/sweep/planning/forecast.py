"""A dry run: the work that a plan still needs, and a rough time for it on this machine."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from cdfsl_bench.encoder.hardware import pick_device, prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.tally import count_episodes
from cdfsl_bench.records.method import Adjustment, Readout
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import TrialRow
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan, name_training, training_jobs

# In passes of one image through the backbone: a step with gradients, and one image's faithfulness.
TRAINING_PASSES = 3.5
FAITHFULNESS_PASSES = 15


@dataclass(frozen=True)
class Item:
    """`count` jobs, trials or results, of which `cached` are done. `seconds` is for the rest."""

    name: str
    count: int
    cached: int
    seconds: float


def forecast(plan: Plan, database: Database) -> list[Item]:
    with database.read() as session:
        run = sweeps.find_run(session, plan.spec.name, plan.key)
        plan.settle_precision(run.precision if run else None)
        trials = sweeps.list_trials(session, run.id) if run else []
        cells = plan.fixed_evaluations()
        stored = results.stored_keys(session, (cell.key for cell in cells))
    work = [*_training(plan, cells, stored), *_searches(plan, trials), *_rows(plan, cells, stored)]
    pace = _seconds_per_pass(plan) if any(passes for *_, passes in work) else 0
    return [Item(name, count, cached, round(passes * pace, 1)) for name, count, cached, passes in work]


def describe(items: list[Item]) -> str:
    def line(name: str, count: object, cached: object, time: object) -> str:
        return f"{name:<{width}}  {count:>6}  {cached:>6}  {time!s:>10}"

    width = max(len(item.name) for item in items)
    total = timedelta(seconds=round(sum(item.seconds for item in items)))
    rows = [
        line(each.name, each.count, each.cached, timedelta(seconds=round(each.seconds))) for each in items
    ]
    summary = (
        f"About {total} on this machine, scaled from a few timed batches. Start-up and decoding come on top."
    )
    return "\n".join([line("job", "count", "cached", "time"), *rows, "", summary])


Work = Iterator[tuple[str, int, int, float]]


def _training(plan: Plan, cells: list[Evaluation], stored: set[str]) -> Work:
    searched = plan.searched_methods()
    wanted = training_jobs(searched + [cell.method for cell in cells if cell.key not in stored])
    for key, method in training_jobs(searched + [cell.method for cell in cells]).items():
        assert method.training is not None and plan.source_pool is not None
        done = key not in wanted or plan.workdir.find_trained(key) is not None
        passes = TRAINING_PASSES * method.training.epochs * len(plan.source_pool)
        yield name_training(method), 1, int(done), 0 if done else passes


def _searches(plan: Plan, trials: list[TrialRow]) -> Work:
    search, dimensions = plan.spec.search, plan.dimensions
    if search is None or dimensions is None:
        return
    seeds = len(plan.trial_methods(dimensions.starting_points()[0]))
    # Blocks below the lowest searched one are reused, and a blockwise trial starts halfway up on average.
    share = (1 - dimensions.blocks_to_keep(None)[0] / dimensions.depth) * (
        0.6 if search.sampler == "blockwise" else 1
    )
    for study in plan.studies:
        done = sum(row.study == study.name and row.state != "running" for row in trials)
        left = max(plan.trials_per_study - done, 0)
        trial = share * sum(len(pool.images) for pool in study.pools)
        report = sum(len(column.pool) for column in plan.columns_of(study))
        if plan.faithfulness:
            trial = FAITHFULNESS_PASSES * sum(
                each.episodes for pool in study.pools for each in pool.samplings
            )
            episodes = sum(each.episodes for column in plan.columns_of(study) for each in column.protocols)
            report = 4 * FAITHFULNESS_PASSES * episodes
        passes = seeds * (left * trial + report) if left else 0
        yield f"search {study.name}, and its winner", done + left, done, passes


def _rows(plan: Plan, cells: list[Evaluation], stored: set[str]) -> Work:
    rows, counted = defaultdict(list), set()
    for cell in cells:
        rows[cell.entry.name].append(cell)
    for name, row in rows.items():
        passes = 0.0
        for cell in row:
            method, protocol = cell.method, cell.protocol
            features = method.features_name(cell.pool.key, protocol.preprocessing)
            job = cell.key if method.finetune else features
            if cell.key in stored or job in counted:
                continue
            counted.add(job)
            if method.finetune:
                per_class = TRAINING_PASSES * method.finetune.steps * protocol.shots + protocol.queries
                passes += count_episodes(method, protocol) * protocol.ways * per_class
            elif not plan.workdir.cache.find("features", features):
                passes += len(cell.pool)
        yield f"evaluate {name}", len(row), sum(cell.key in stored for cell in row), passes


def _seconds_per_pass(plan: Plan) -> float:
    prepare_process()
    method = plan.rows.pretrained()
    extractor = Evaluator(plan.workdir, pick_device()).extractor(method)
    size = method.backbone.image_size
    pixels = np.zeros((2 * extractor.batch_size, size, size, 3), np.uint8)
    for _ in range(2):  # The first round warms up.
        started = time.perf_counter()
        extractor.features(pixels, Adjustment(), Readout()).cpu()
    return (time.perf_counter() - started) / len(pixels)

"""A dry run: the work that a plan still needs, and a rough time for it on this machine."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from cdfsl_bench.encoder.hardware import pick_device, prepare_process
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.fewshot.tally import count_episodes
from cdfsl_bench.fewshot.temperatures import IMAGES_SEEN
from cdfsl_bench.records.describing import options_of
from cdfsl_bench.records.method import Method
from cdfsl_bench.records.options import BACKBONE_OPTIONS, TRAINING_OPTIONS
from cdfsl_bench.records.spec import SearchSpec
from cdfsl_bench.records.text import describe
from cdfsl_bench.store import results, sweeps
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.tables import SweepRow, TrainingRow, TrialRow
from cdfsl_bench.sweep.planning.plan import Evaluation, Plan, name_training, training_jobs

# In passes of one image through the backbone: a step with gradients, one for tau alone, and one image's faithfulness.
TRAINING_PASSES, FITTING_PASSES, FAITHFULNESS_PASSES = 3.5, 2.3, 15
NETWORK_OPTIONS = {*TRAINING_OPTIONS, *BACKBONE_OPTIONS, "hook"}


@dataclass(frozen=True)
class Item:
    """`count` jobs, trials or results, of which `cached` are done. `seconds` is for the rest."""

    name: str
    count: int
    cached: int
    seconds: float
    # The rows of the table that it serves, and its settings.
    rows: list[str]
    options: dict[str, Any]


def forecast(plan: Plan, database: Database) -> list[Item]:
    with database.read() as session:
        run = sweeps.find_run(session, plan.spec.name, plan.key)
        plan.settle_precision(run.precision if run else None)
        trials = sweeps.list_trials(session, run.id) if run else []
        trainings = sweeps.list_trainings(session, run.id) if run else []
        table = plan.fixed_evaluations()
        stored = results.stored_keys(session, (each.key for each in table))
    clock = _Clock(plan)
    ended = run is not None and _has_ended(run, plan)
    return [
        *_training(plan, table, stored, clock),
        *_drawn_trainings(plan, trials, trainings, clock),
        *_searches(plan, trials, clock, ended),
        *_rows(plan, table, stored, clock),
    ]


def _has_ended(run: SweepRow, plan: Plan) -> bool:
    """A finished search may have run out of settings before trials. It goes on only if it is allowed more."""
    search = plan.spec.search
    if search is None or run.status != "finished":
        return False
    before = SearchSpec.checked(run.spec["search"])
    return (before.trials, before.trainings) == (search.trials, search.trainings)


def lay_out(items: list[Item]) -> str:
    width = max(len(item.name) for item in items)

    def line(name: str, count: object, cached: object, time: object, details: str) -> str:
        return f"{name:<{width}}  {count:>6}  {cached:>6}  {time!s:>10}  {details}"

    lines = [line("job", "count", "cached", "time", "settings")]
    for item in items:
        serves = "" if item.name == f"evaluate {item.rows[0]}" else f"; for {', '.join(item.rows)}"
        lines.append(
            line(
                item.name,
                item.count,
                item.cached,
                timedelta(seconds=round(item.seconds)),
                describe(item.options) + serves,
            )
        )
    total = timedelta(seconds=round(sum(item.seconds for item in items)))
    return "\n".join(
        [
            *lines,
            "",
            f"About {total} on this machine, scaled from a few timed batches. Start-up and decoding come on top.",
        ]
    )


class _Clock:
    """Times a few batches of each backbone that has work left."""

    def __init__(self, plan: Plan) -> None:
        prepare_process()
        self._evaluator = Evaluator(plan.workdir, pick_device())
        self._paces: dict[str, float] = {}

    def seconds(self, method: Method, passes: float) -> float:
        backbone = method.backbone
        if passes and backbone.key not in self._paces:
            # A hook stays, since a checkpoint may hold its parameters.
            plain = Method(backbone=backbone, precision=method.precision, hook=method.hook)
            extractor = self._evaluator.extractor(plain)
            pixels = np.zeros(
                (2 * extractor.batch_size, backbone.image_size, backbone.image_size, 3), np.uint8
            )
            for _ in range(2):  # The first round warms up.
                started = time.perf_counter()
                extractor.features(pixels, plain).cpu()
            self._paces[backbone.key] = (time.perf_counter() - started) / len(pixels)
        return round(passes * self._paces.get(backbone.key, 0), 1)


def _training(plan: Plan, table: list[Evaluation], stored: set[str], clock: _Clock) -> Iterator[Item]:
    searched, base = (
        [method for methods in plan.trainings_to_start() for method in methods],
        plan.rows.pretrained(),
    )
    wanted = training_jobs(searched + [each.method for each in table if each.key not in stored])
    for key, method in training_jobs(searched + [each.method for each in table]).items():
        assert method.training is not None and plan.source_pool is not None
        done = key not in wanted or plan.workdir.find_trained(key) is not None
        passes = 0 if done else TRAINING_PASSES * method.training.epochs * len(plan.source_pool)
        rows = list(dict.fromkeys(each.entry.name for each in table if each.method.weights_key == key))
        if key in training_jobs(searched):
            rows.append("tuned")
        options = {name: value for name, value in options_of(method, base).items() if name in NETWORK_OPTIONS}
        yield Item(name_training(method), 1, int(done), clock.seconds(method, passes), rows, options)


def _drawn_trainings(
    plan: Plan, trials: list[TrialRow], rows: list[TrainingRow], clock: _Clock
) -> Iterator[Item]:
    """Those whose settings the sampler has yet to choose, at the most that they can cost."""
    known = training_jobs(method for methods in plan.trainings_to_start() for method in methods)
    count = plan.most_trainings() - len(known)
    if count <= 0 or plan.spec.search is None or plan.budget is None or plan.source_pool is None:
        return
    asked = {trial.training for trial in trials} - known.keys()
    ended = sum(row.weights_key in asked and row.state in ("complete", "stopped", "diverged") for row in rows)
    done = min(count, ended * len(plan.trainings_to_start()[0]))
    passes = (count - done) * TRAINING_PASSES * plan.most_epochs() * len(plan.source_pool)
    seconds = max(clock.seconds(method, passes) for method in plan.searched_methods())
    written = plan.spec.search.space.model_dump(mode="json", exclude_defaults=True)
    options = {each.name: written[each.name] for each in plan.budget.dimensions.items}
    name = "train for the search, at most" + (" (asha ends some early)" if plan.spec.search.scheduler else "")
    yield Item(name, count, done, seconds, ["tuned"], options)


def _searches(plan: Plan, trials: list[TrialRow], clock: _Clock, ended: bool) -> Iterator[Item]:
    search, dimensions = plan.spec.search, plan.dimensions
    if search is None or dimensions is None:
        return
    methods = plan.trial_methods(dimensions.rest)
    # Blocks below the lowest searched one are reused, and a blockwise trial starts halfway up on average.
    share = (1 - dimensions.blocks_to_keep(None)[0] / dimensions.depth) * (
        0.6 if search.sampler == "blockwise" else 1
    )
    for study in plan.studies:
        done = sum(row.study == study.name and row.state in ("complete", "pruned") for row in trials)
        left = 0 if ended else max(plan.trials_per_study - done, 0)
        images = sum(len(pool.images) for pool in study.pools)
        passes = left * share * images
        report = sum(len(column.pool) for column in plan.columns_of(study))
        if search.sampler == "gradient":
            passes = 2 * images + FITTING_PASSES * IMAGES_SEEN / len(methods)
        if plan.faithfulness:
            passes = (
                left
                * FAITHFULNESS_PASSES
                * sum(each.episodes for pool in study.pools for each in pool.samplings)
            )
            report = (
                4
                * FAITHFULNESS_PASSES
                * sum(each.episodes for column in plan.columns_of(study) for each in column.samplings)
            )
        seconds = clock.seconds(methods[0], len(methods) * (passes + report) if left else 0)
        rows = dict.fromkeys(each.entry.name for each in plan.tuned_evaluations(study, dimensions.rest, 0))
        options = options_of(methods[0], plan.rows.pretrained())
        yield Item(f"search {study.name}, and its winner", done + left, done, seconds, list(rows), options)


def _rows(plan: Plan, table: list[Evaluation], stored: set[str], clock: _Clock) -> Iterator[Item]:
    rows, counted = defaultdict(list), set()
    for each in table:
        rows[each.entry.name].append(each)
    for name, row in rows.items():
        passes = 0.0
        for each in row:
            method, protocol = each.method, each.protocol
            job = each.key if method.finetune else each.pass_key
            if each.key in stored or job in counted:
                continue
            counted.add(job)
            if method.finetune:
                classes = len(each.pool.classes)
                training = (
                    TRAINING_PASSES * method.finetune.steps * protocol.count_ways(classes) * protocol.shots
                )
                passes += count_episodes(method, protocol) * (
                    training + protocol.count_queries(classes, len(each.pool))
                )
            elif not plan.workdir.cache.find("features", f"{each.pass_key}.safetensors"):
                passes += len(each.cut_from)
        method, cached = row[0].method, sum(each.key in stored for each in row)
        yield Item(
            f"evaluate {name}",
            len(row),
            cached,
            clock.seconds(method, passes),
            [name],
            options_of(method, plan.rows.pretrained()),
        )

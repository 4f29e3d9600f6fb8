"""One `Tuner` runs all of a sweep's jobs."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray import tune

from cdfsl_bench.records.plugins import Plugin
from cdfsl_bench.records.spec import SweepSpec
from cdfsl_bench.sweep.run_log import RunLog
from cdfsl_bench.sweep.running.callbacks import Guarded
from cdfsl_bench.sweep.running.cluster import tune_on_ready_workers
from cdfsl_bench.sweep.running.dispatch import Abort, EpochScheduler, JobSearcher, Recorder
from cdfsl_bench.sweep.running.jobs import Jobs
from cdfsl_bench.sweep.running.placement import Placement
from cdfsl_bench.sweep.running.worker import Worker

# How often a job is sent out again after its worker or node died.
RETRIES = 5
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    # Its newer output prints a table to stdout even at `verbose=0`.
    "RAY_AIR_NEW_OUTPUT": "0",
    # Nothing is ever restored from Tune's snapshots, so they are rare.
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",
}


def run_jobs(
    spec: SweepSpec,
    jobs: Jobs,
    run_log: RunLog,
    placement: Placement,
    refill: Callable[[], None],
    callbacks: Sequence[tuple[Plugin, tune.Callback]],
) -> None:
    """Until no job is left, and `refill` adds none."""
    storage = jobs.workdir.root.absolute() / "tune"
    orders = storage / run_log.folder_name / "orders"
    shutil.rmtree(orders, ignore_errors=True)
    orders.mkdir(parents=True)
    searcher = JobSearcher(spec, jobs, run_log, placement, refill, orders)
    tuner = tune.Tuner(
        tune.with_resources(Worker, _sizes(placement)),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=EpochScheduler(searcher),
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=run_log.folder_name,
            storage_path=str(storage),
            callbacks=[
                Recorder(searcher),
                *(Guarded(plugin, each, run_log.fail) for plugin, each in callbacks),
            ],
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    at_once = placement.room(placement.trial) + placement.room(placement.training)
    try:
        with (
            patch.dict(os.environ, SETTINGS, TUNE_MAX_PENDING_TRIALS_PG=str(at_once)),
            tune_on_ready_workers(),
            _keeping_sigusr1(),
        ):
            tuner.fit()
    except Abort as abort:
        assert abort.__cause__ is not None
        raise abort.__cause__ from None
    finally:
        shutil.rmtree(orders, ignore_errors=True)
    if not searcher.finished:  # Tune takes SIGUSR1 as an order to stop, and returns as if it were done.
        raise KeyboardInterrupt
    jobs.show()


def _sizes(placement: Placement) -> Callable[[dict[str, Any]], tune.PlacementGroupFactory]:
    """Tune reuses a worker for any job of its size."""
    broken = ",".join(node.id for node in placement.nodes if node.broken)

    def size(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        share = placement.share_for(trains=config.get("task") == "train")
        bundles = [{"CPU": share.cpus, "GPU": share.gpus}]
        if share.gpus and broken:
            return tune.PlacementGroupFactory(
                bundles, bundle_label_selector=[{"ray.io/node-id": f"!in({broken})"}]
            )
        return tune.PlacementGroupFactory(bundles)

    return size


@contextmanager
def _keeping_sigusr1() -> Iterator[None]:
    before = signal.getsignal(signal.SIGUSR1)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, before)

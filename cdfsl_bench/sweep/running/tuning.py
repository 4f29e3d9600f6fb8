"""Ray Tune runs the trials, on actors that keep their models and activations from one to the next.

Tune's own Optuna searcher would pickle its state and lose or repeat trials after a kill, so a thin one
hands it the trials that `Search` has committed.
"""

import shutil
import socket
import time
import uuid
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray._raylet import setproctitle  # type: ignore[attr-defined]
from ray.tune.search import Searcher

from cdfsl_bench.sweep.planning.selection import SearchPool
from cdfsl_bench.sweep.running.jobs import describe_failure
from cdfsl_bench.sweep.running.worker import Setting
from cdfsl_bench.sweep.searching.scorer import Scorer, TrialWork
from cdfsl_bench.sweep.searching.search import Outcome, Search


class TrialWorker(tune.Trainable):
    def setup(  # type: ignore[override]
        self, config: dict[str, Any], setting: Setting, pools: dict[str, tuple[SearchPool, ...]]
    ) -> None:
        self.setting, self.pools = setting, pools
        self.scorer = Scorer(setting.evaluator())

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        work: TrialWork = self.config["work"]
        # Tune gives all trials' tasks one name, but the Ray dashboard shows each worker's process title.
        setproctitle(f"ray::{work.name}")
        pools, started, episodes = self.pools[work.study], time.perf_counter(), self.scorer.episodes
        score = early = error = None
        try:
            score, early = self.scorer.score(work, pools)
        except Exception as failure:
            error = describe_failure(failure)
        seconds, episodes = time.perf_counter() - started, self.scorer.episodes - episodes
        self.setting.count("episodes", episodes)
        if score is not None:
            self.setting.report_speed("episodes", episodes, seconds)
            self.setting.report_speed(
                "images", len(work.methods) * sum(len(pool.images) for pool in pools), seconds
            )
        node = f"{socket.gethostname()} {ray.get_runtime_context().get_node_id()[:8]}"
        return {"done": True, "outcome": Outcome(score, early, error, node, seconds)}

    def __repr__(self) -> str:
        """The actor's name in the Ray dashboard."""
        return f"trials of {self.setting.sweep}" if hasattr(self, "setting") else "trials"


class _Searcher(Searcher):
    def __init__(self, search: Search) -> None:
        super().__init__(metric="done", mode="max")
        self.search = search
        self.running: dict[str, TrialWork] = {}
        # Tune wraps what a searcher raises; this keeps the original.
        self.failure: Exception | None = None

    def suggest(self, trial_id: str) -> Any:
        if work := self.search.take():
            self.running[trial_id] = work
            return {"work": work}
        # With nothing to run, Tune would keep an idle actor, whose share a training job may need.
        return None if self.running else Searcher.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        work = self.running.pop(trial_id)
        try:
            if error or result is None:
                self.search.record_loss(work)
            else:
                self.search.record(work, result["outcome"])
        except Exception as failure:
            self.failure = failure

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Poll(tune.Callback):
    def __init__(self, searcher: _Searcher) -> None:
        self.searcher = searcher

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.searcher.failure:
            raise self.searcher.failure
        self.searcher.search.jobs.poll()


def run_search(search: Search) -> None:
    while not search.done:
        if search.peek():
            _run_ready_trials(search)
        else:
            search.jobs.poll(0.5)


def _run_ready_trials(search: Search) -> None:
    jobs, searcher = search.jobs, _Searcher(search)
    pools = {study.name: study.pools for study in search.plan.studies}
    storage, name = jobs.setting.workdir.root / "tune", uuid.uuid4().hex[:12]
    try:
        tune.run(
            tune.with_parameters(TrialWorker, setting=jobs.setting, pools=pools),
            name=name,
            search_alg=searcher,
            num_samples=-1,
            max_concurrent_trials=jobs.placement.concurrent_trials,
            resources_per_trial={"cpu": jobs.placement.trial.cpus, "gpu": jobs.placement.trial.gpus},
            reuse_actors=True,
            callbacks=[_Poll(searcher)],
            trial_name_creator=lambda trial: trial.config["work"].name,
            trial_dirname_creator=lambda trial: trial.trial_id,
            storage_path=str(storage),
            raise_on_failed_trial=False,
            verbose=0,
        )
    finally:
        shutil.rmtree(storage / name, ignore_errors=True)
    if searcher.failure:
        raise searcher.failure

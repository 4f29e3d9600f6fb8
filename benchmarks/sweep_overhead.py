"""What a sweep costs besides its trials: with many that each compute for a set time, and with 3 that barely compute.

    python -m benchmarks.sweep_overhead

The sweep is the real command. Its backbone is tiny, and its head spins for that time.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.fewshot.synthetic import save_tinted
from tests.tiny import save_tiny_model

SEARCH_EPISODES = 7
HEAD = f"""
import time
from pathlib import Path

from cdfsl_bench.heads.prototype import prototype


def spin(support, query):
    if len(support) == {SEARCH_EPISODES}:  # A trial's episodes, and not the report's.
        started, until = time.time(), time.thread_time() + SECONDS
        while time.thread_time() < until:
            pass
        with Path(__file__).with_name("spans.txt").open("a") as spans:
            print(started, time.time(), file=spans)
    return prototype(support, query)
"""


@dataclass(frozen=True)
class Timing:
    """Seconds before the first trial, from then to the end of the last, and after it."""

    start: float
    search: float
    end: float
    # The seconds that each worker spun.
    work: float

    @property
    def steady_share(self) -> float:
        return 1 - self.work / self.search

    @property
    def whole_share(self) -> float:
        return 1 - self.work / (self.start + self.search + self.end)

    def __str__(self) -> str:
        return (
            f"The search took {self.search:.1f} s, of which {self.steady_share:.1%} was not trials. With "
            f"{self.start:.1f} s to start and {self.end:.1f} s to report and stop, that is {self.whole_share:.1%}."
        )


def time_sweep(trials: int = 100, seconds: float = 2, workers: int = 2) -> Timing:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        search = {"trials": trials, "episodes": SEARCH_EPISODES, "images_per_class": 20}
        sweep = {
            "backbone": {"model": str(save_tiny_model(folder / "model")), "image_size": 16},
            "targets": ["digits"],
            "protocol": {"shots": 5, "episodes": 2},
            "method": {"head": "spinning:spin"},
            "search": search | {"space": {"tau": {"low": 0, "high": 2}}},
            "resources": {"max_concurrent_trials": workers, "gpus_per_trial": 0},
        }
        (folder / "spinning.py").write_text(f"{HEAD}\nSECONDS = {seconds}\n")
        (folder / "overhead.yaml").write_text(json.dumps(sweep))
        command = [sys.executable, "-m", "cdfsl_bench", "sweep", str(folder / "overhead.yaml")]
        started = time.time()
        subprocess.run(
            [*command, "--workdir", name, "--db", f"sqlite:///{name}/results.db"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        ended = time.time()
        moments = [float(each) for each in (folder / "spans.txt").read_text().split()]
    assert len(moments) == 2 * trials
    return Timing(
        min(moments) - started, max(moments) - min(moments), ended - max(moments), trials * seconds / workers
    )


def time_empty_trials(trials: int) -> float:
    """Seconds from the first to the last of Tune's own trials that do nothing, on one reused actor."""
    from cdfsl_bench.sweep.running.cluster import Cluster

    with tempfile.TemporaryDirectory() as name, Cluster(Path(name)) as cluster:
        cluster.join("empty-trials")
        from ray import tune

        class Empty(tune.Trainable):
            def step(self) -> dict[str, float]:
                return {"at": time.time(), "done": True}

            def reset_config(self, new_config: object) -> bool:
                return True

        results = tune.Tuner(
            Empty,
            tune_config=tune.TuneConfig(num_samples=trials, max_concurrent_trials=1, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=name, verbose=0, checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False)
            ),
        ).fit()
        moments = [each.metrics["at"] for each in results]
    return max(moments) - min(moments)


def seconds_of_command(*words: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, capture_output=True)
    return time.perf_counter() - started


def time_start(model: str) -> tuple[float, float, float]:
    """Seconds for a 3-trial sweep at 28 pixels in a new work folder, for printing it again, and for the imports."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sweep = {
            "backbone": {"model": model, "image_size": 28},
            "targets": [str(save_tinted(folder / "photos", dict.fromkeys("abcde", 20)))],
            "protocol": {"shots": 1, "queries": 2, "episodes": 20},
            "search": {"trials": 3, "episodes": 20, "space": {"tau": {"low": 0, "high": 2}}},
        }
        (folder / "small.yaml").write_text(json.dumps(sweep))
        places = ["--workdir", name, "--db", f"sqlite:///{name}/results.db"]
        command = ["-m", "cdfsl_bench", "sweep", str(folder / "small.yaml"), *places]
        imports = ["-c", "import torch, timm, ray"]
        before, first, again, after = (
            seconds_of_command(*words) for words in (imports, command, command, imports)
        )
    return first, again, (before + after) / 2


if __name__ == "__main__":
    print(time_sweep())

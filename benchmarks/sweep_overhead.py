"""What a sweep costs besides its trials: with 100 that each compute for 2 seconds, and with 3 that barely compute.

    python -m benchmarks.sweep_overhead

The sweep is the real command, on two workers. Its backbone is tiny, and its head spins for the 2 seconds.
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

TRIALS, SECONDS, WORKERS, SEARCH_EPISODES = 100, 2, 2, 7
HEAD = f"""
import time
from pathlib import Path

from cdfsl_bench.fewshot.heads import prototype


def spin(support, query):
    if len(support) == {SEARCH_EPISODES}:  # A trial's episodes, and not the report's.
        started, until = time.time(), time.thread_time() + {SECONDS}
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

    @property
    def steady_share(self) -> float:
        return 1 - TRIALS * SECONDS / WORKERS / self.search

    @property
    def whole_share(self) -> float:
        return 1 - TRIALS * SECONDS / WORKERS / (self.start + self.search + self.end)

    def __str__(self) -> str:
        return (
            f"The search took {self.search:.1f} s, of which {self.steady_share:.1%} was not trials. With "
            f"{self.start:.1f} s to start and {self.end:.1f} s to report and stop, that is {self.whole_share:.1%}."
        )


def time_sweep() -> Timing:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        search = {"trials": TRIALS, "episodes": SEARCH_EPISODES, "images_per_class": 20}
        sweep = {
            "backbone": {"model": str(save_tiny_model(folder / "model")), "image_size": 16},
            "targets": ["digits"],
            "protocol": {"shots": 5, "episodes": 2},
            "method": {"head": "spinning:spin"},
            "search": search | {"space": {"tau": {"low": 0, "high": 2}}},
            "resources": {"max_concurrent_trials": WORKERS, "gpus_per_trial": 0},
        }
        (folder / "spinning.py").write_text(HEAD)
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
    assert len(moments) == 2 * TRIALS
    return Timing(min(moments) - started, max(moments) - min(moments), ended - max(moments))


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

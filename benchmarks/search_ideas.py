"""Which way of searching keeps the most of its gain on other images?

    python -m benchmarks.search_ideas eurosat.zip

Each is `frozen.yaml` with another sampler, as a real sweep. The split seeds are ones that no reported figure uses.
"""

import argparse
import tempfile
from pathlib import Path

from cdfsl_bench import run_sweep
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.sweeps import find_sweep, list_trials

TAU_ALONE = ["search.trials=40", "search.space={tau: {low: 0, high: 2}}"]
IDEAS = {"gradient": []} | {
    name: [f"search.sampler={name}", *TAU_ALONE] for name in ("blockwise", "tpe", "gp")
}


def try_idea(data: str, settings: list[str], folder: Path) -> tuple[float, float]:
    """The winner's gain over `pretrained` on the report images, and the seconds that workers spent on trials."""
    db = f"sqlite:///{folder}/results.db"
    records = run_sweep(
        "frozen", targets=[data], settings=["protocol.shots=5", *settings], workdir=folder, db=db, quiet=True
    )
    with Database(folder, db).read() as session:
        seconds = sum(trial.seconds or 0 for trial in list_trials(session, find_sweep(session, "frozen").id))
    return next(each["delta"] for each in records if each["method"] == "tuned"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    arguments = parser.parse_args()
    print("| Sampler | Gain on other images | Seconds of trials |\n|---|---|--:|")
    for name, settings in IDEAS.items():
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                try_idea(arguments.data, [*settings, f"protocol.seed={seed}"], Path(folder))
                for seed in arguments.seeds
            ]
        gains, seconds = zip(*runs, strict=True)
        print(
            f"| {name} | {', '.join(f'{gain:+.1f}' for gain in gains)} | {sum(seconds) / len(seconds):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

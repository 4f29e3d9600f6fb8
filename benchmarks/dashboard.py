"""How fast each page answers from a store of 20,000 trials, 200 trainings and 5,000 results, while a sweep writes.

Run as `python -m benchmarks.dashboard`. The server, the writer and the reader are separate processes.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from itertools import count
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from cdfsl_bench.records.method import Readout
from cdfsl_bench.store.database import Database
from cdfsl_bench.store.results import link_results, save_result
from cdfsl_bench.store.sweeps import save_trial, update_run
from cdfsl_bench.store.tables import EntryRow, ResultRow, TrialRow
from cdfsl_bench.web.leaderboard import BEST_ROWS
from tests.stored import make_entry, make_method, make_protocol, make_result, store_open_search, store_sweep

TRIALS, RESULTS = 20_000, 5_000
TRAININGS, EPOCHS = 200, 50
REQUESTS = 40
TARGET_MILLISECONDS = 300
TARGETS = ("eurosat", "isic", "chestx", "cropdiseases")


def trial(random: np.random.Generator) -> dict[str, Any]:
    params = {f"tau.{block}": random.uniform(0, 2) for block in range(12)}
    params |= {"abandonment": random.choice([0, 0.2, 0.8]), "discard_ratio": random.random()}
    params |= {"readout_weight": random.random()}
    if random.random() < 0.02:
        return {"params": params, "state": "failed", "score": None, "error": "a worker died."}
    return {
        "params": params,
        "state": "complete",
        "score": random.normal(70 - params["tau.11"]),
        "error": None,
    }


def fill(database: Database) -> int:
    """Sweeps of 12 rows, 5 data sets, 2 shot counts and 3 seeds; the last one gets the long search."""
    for number in count():
        extra = {f"ablation-{index}": index for index in range(5)}
        sweep = store_sweep(
            database, f"sweep-{number}", targets=TARGETS, seeds=(0, 1, 2), extra=extra, model=f"vit-{number}"
        )
        with database.read() as session:
            if session.scalar(select(func.count()).select_from(ResultRow)) >= RESULTS:
                break
    random = np.random.default_rng(0)
    place = {"sweep_id": sweep.id, "study": TARGETS[0]}
    rows = [place | trial(random) | {"number": 100 + number} for number in range(TRIALS)]
    database.write(lambda session: session.execute(insert(TrialRow), rows))
    return sweep.id


def write(folder: Path, sweep_id: int, stop: Event) -> None:
    """Ten trials a second, and a result every ten seconds, into the sweep whose pages are read."""
    database, random = Database(folder), np.random.default_rng(1)

    def change(session: Session) -> None:
        save_trial(session, sweep_id, TARGETS[0], 2 * TRIALS + number, **trial(random))
        update_run(session, sweep_id, status="running", trials=2 * TRIALS)
        if number % 100 == 0:
            method = make_method(readout=Readout(weight=random.random()))
            result = make_result(method, make_protocol(TARGETS[0], "report"), 70)
            save_result(session, result)
            entry = make_entry(f"new-{number}", TARGETS[0], pool="report")
            link_results(session, sweep_id, [(entry, result.key)], replace=False)

    number = 0
    while not stop.wait(0.1):
        database.write(change)
        number += 1


def measure(address: str, paths: list[str]) -> float:
    """Print each path's times, and return the slowest 95th percentile."""
    times: dict[str, list[float]] = {path: [] for path in paths}
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        for path in paths * REQUESTS:
            start = time.perf_counter()
            client.get(path).raise_for_status()
            times[path].append(1000 * (time.perf_counter() - start))
        rows = client.get("/?sweep=@all&rows=all").text.count('class="name"')
    print(
        f"the board of the whole store has {rows} rows, and opens with the best {BEST_ROWS} of each heading"
    )
    print(f"{'milliseconds':<42}{'median':>8}{'95th':>8}")
    for path, each in times.items():
        print(f"{path:<42}{np.median(each):>8.0f}{np.percentile(each, 95):>8.0f}")
    return max(float(np.percentile(each, 95)) for each in times.values())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        database = Database(folder)
        sweep_id = fill(database)
        store_open_search(database, "trained", trainings=TRAININGS, epochs=EPOCHS, trials=2 * TRAININGS)
        # The routes that name no sweep read the one that last changed.
        database.write(lambda session: update_run(session, sweep_id))

        def sizes() -> str:
            with database.read() as session:
                trials, results, shown = (
                    session.scalar(query)
                    for query in (
                        select(func.count(TrialRow.id)),
                        select(func.count(ResultRow.key)),
                        select(func.count(EntryRow.id)).where(EntryRow.sweep_id == sweep_id),
                    )
                )
            return f"{trials:,} trials and {results:,} results, {shown} of them in the sweep that is read"

        paths = [
            "/",
            "/?sweep=@all&against=sweep-1@1:tuned",
            f"/?sweep=sweep-{sweep_id - 1}",
            "/?shape=5x1&against=tuned&sort=data:isic",
            "/sweeps",
            f"/sweeps/{sweep_id}?study=eurosat",
        ]
        paths += [f"/results/{RESULTS}", "/analyses", "/download/latex", "/api/v1/results", "/api/v1/sweeps"]
        paths += [f"/api/v1/trials?offset={TRIALS - 1000}", "/stamp", "/health"]
        paths += ["/sweeps/trained", "/api/v1/trainings?sweep=trained"]
        spawn = multiprocessing.get_context("spawn")
        stop = spawn.Event()
        writer = spawn.Process(target=write, args=(folder, sweep_id, stop))
        command = ["-m", "cdfsl_bench", "serve", "--port", "0", "--db", f"sqlite:///{folder}/results.db"]
        print("before:", sizes())
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
            writer.start()
            try:
                slowest = measure(server.stdout.readline().split()[2], paths)
            finally:
                server.terminate()
                stop.set()
                writer.join()
        print("after:", sizes())
    print(
        f"slowest 95th percentile: {slowest / TARGET_MILLISECONDS:.2f} of the {TARGET_MILLISECONDS} ms target"
    )
    sys.exit(slowest > TARGET_MILLISECONDS or writer.exitcode)


if __name__ == "__main__":
    main()

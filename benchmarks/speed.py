"""Our speed beside the usual way, timm and easyfsl, on the same images and cores in one run.

Run as `python -m benchmarks.speed`. It exits 1 if a target is missed.
"""

import argparse
import platform
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch

from benchmarks.speed_bench import SAMPLING, SIZE, Bench
from benchmarks.speed_rows import ROWS, Row
from cdfsl_bench.encoder.hardware import pick_device
from cdfsl_bench.records.errors import InputError


def verdict(row: Row, bf16: bool) -> str:
    if row.value is None:
        return "not run"
    if row.missed:
        return "MISSED" if bf16 or not row.needs_bf16 else "below; the target needs bf16"
    return "" if row.at_least is None and row.at_most is None else "met"


def format_row(row: Row, bf16: bool) -> str:
    def amount(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"

    unit = row.unit if row.unit == "%" else f" {row.unit}"
    bounds = (("≥", row.at_least), ("≤", row.at_most))
    target = " ".join(f"{sign} {amount(bound)}{unit}" for sign, bound in bounds if bound is not None)
    result = "" if row.value is None else amount(row.value) + unit
    return f"| {row.work} | {row.detail} | {result} | {target} | {verdict(row, bf16)} |"


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return found[1] if found else platform.machine()


def print_notes(bench: Bench) -> None:
    print(f"\nOnce for each data set: decoding took {bench.decode_seconds:.1f} s. Nothing is compiled.")
    if "filled" in vars(bench):
        seconds = bench.filled[0] * len(bench.workers)
        print(f"Once for each worker: the pass that keeps the last blocks' inputs took {seconds:.1f} s.")
    if "usual_rate" in vars(bench):
        rate, size = bench.usual_rate
        print(
            f"The usual way did {rate:.1f} images/s at batch {size}, and its episodes in {bench.loop_seconds:.2f} s."
        )
    print(f"The usual way and timm are timed on {bench.timed_images} images, and scaled linearly.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--cores", type=int, default=2, help="our workers, and the others' threads (default: 2)"
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    if options.cores < 1:
        parser.error("--cores needs at least 1")
    torch.set_num_threads(options.cores)
    start, missed = time.perf_counter(), False
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        try:
            bench = Bench(
                Path(scratch), pick_device(options.device), options.cores, options.random_weights, stack
            )
        except InputError as error:
            parser.error(str(error))
        print(
            f"DINOv2-S at {SIZE} pixels in {bench.method.precision}, {len(bench.pool):,} {bench.pool.name} images, "
            f"{SAMPLING.episodes:,} {SAMPLING.ways}-way {SAMPLING.shots}-shot episodes.\n"
            f"{describe_hardware(bench.device)}, {options.cores} cores, PyTorch {torch.__version__}. "
            f"Our seconds are for each job, with {len(bench.workers)} running at once.\n\n"
            "| Work | Measured | Result | Target | |\n|---|---|--:|--:|---|",
            flush=True,
        )
        for name, measure in ROWS.items():
            for row in measure(bench) if name in options.only else ():
                print(format_row(row, bench.bf16), flush=True)
                missed |= verdict(row, bench.bf16) == "MISSED"
        print_notes(bench)
    print(f"The run took {time.perf_counter() - start:.0f} s.")
    sys.exit(missed)


if __name__ == "__main__":
    main()

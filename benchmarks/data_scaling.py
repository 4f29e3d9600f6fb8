"""Whether opening a data set scales: time and memory for 50,000 images against 5,000.

Run as `python -m benchmarks.data_scaling`. It needs 1 GB of scratch space.
"""

import io
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.records.data import Data, Preprocessing

SMALL, LARGE = 5_000, 50_000
SIDE = 64
MAX_RATIO = 12
MAX_REOPEN_SECONDS = 2


class Cost(NamedTuple):
    first_seconds: float
    # Processor time, which other work on the machine disturbs less.
    first_cpu_seconds: float
    reopen_seconds: float
    pixel_megabytes: float
    peak_megabytes: float


def write_images(folder: Path, count: int) -> None:
    """Ten classes of small JPEGs. A different comment in each makes every file unique."""
    random = np.random.default_rng(0)
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
        coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8))
        content = io.BytesIO()
        coarse.resize((SIDE, SIDE)).save(content, "JPEG", comment=b"########")
        for number in range(count // 10):
            unique = content.getvalue().replace(b"########", b"%08d" % number, 1)
            (folder / f"{label}/{number}.jpg").write_bytes(unique)


def measure(folder: Path, workdir: Workdir) -> Cost:
    def load() -> tuple[float, float, int]:
        start, cpu_start = time.perf_counter(), time.process_time()
        images = open_data(Data(data=str(folder)), workdir)
        pixels = load_pixels(images, Preprocessing(size=SIDE), workdir.cache)
        return time.perf_counter() - start, time.process_time() - cpu_start, pixels.nbytes

    first, first_cpu, size = load()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(first, first_cpu, load()[0], size / 1e6, peak / 1e6)


def cost_of(count: int) -> Cost:
    """Measured in a new process, so that the peak memory is this set's alone."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as process:
        write_images(Path(scratch, "images"), count)
        return process.submit(measure, Path(scratch, "images"), Workdir(Path(scratch, "work"))).result()


def main() -> None:
    small, large = cost_of(SMALL), cost_of(LARGE)
    print(f"{'':<20}{SMALL:>10,}{LARGE:>10,}{'ratio':>8}")
    for name, few, many in zip(Cost._fields, small, large, strict=True):
        print(f"{name:<20}{few:>10.2f}{many:>10.2f}{many / few:>8.1f}")
    targets = {
        f"at most {MAX_RATIO} times as long": large.first_seconds <= MAX_RATIO * small.first_seconds,
        "peak memory under half of the pixels": large.peak_megabytes < large.pixel_megabytes / 2,
        f"reopens in under {MAX_REOPEN_SECONDS} s": large.reopen_seconds < MAX_REOPEN_SECONDS,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

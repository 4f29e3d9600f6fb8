"""Whether opening a data set scales: time and memory for 50,000 images against 5,000.

Run as `python -m benchmarks.data_scaling`. `--format` names Parquet, arrays or shards in place of folders.
It needs 2 GB of scratch space.
"""

import argparse
import io
import multiprocessing
import resource
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.records.data import Data, Preprocessing

LARGE = 50_000
SIDE = 64
MAX_RATIO = 12


class Cost(NamedTuple):
    first_seconds: float
    # Processor time, which other work on the machine disturbs less.
    first_cpu_seconds: float
    reopen_seconds: float
    pixel_megabytes: float
    peak_megabytes: float


def pictures(count: int) -> Iterator[tuple[int, bytes]]:
    """Ten classes of small JPEGs. A different comment in each makes every file unique."""
    random = np.random.default_rng(0)
    for label in range(10):
        coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), dtype=np.uint8))
        content = io.BytesIO()
        coarse.resize((SIDE, SIDE)).save(content, "JPEG", comment=b"########")
        for number in range(count // 10):
            yield label, content.getvalue().replace(b"########", b"%08d" % number, 1)


def write_folders(folder: Path, count: int) -> None:
    for number, (label, content) in enumerate(pictures(count)):
        (folder / str(label)).mkdir(exist_ok=True)
        (folder / f"{label}/{number}.jpg").write_bytes(content)


def write_parquet(folder: Path, count: int) -> None:
    """As one row group, which is the hardest to read a part at a time."""
    import pyarrow.parquet

    rows = [{"image": {"bytes": content, "path": None}, "label": label} for label, content in pictures(count)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "all.parquet", compression="none")


def write_arrays(folder: Path, count: int) -> None:
    images = np.random.default_rng(0).integers(0, 256, (count, SIDE, SIDE, 3), dtype=np.uint8)
    np.savez(folder / "all.npz", images=images, labels=np.arange(count) % 10)


def write_shard(folder: Path, count: int) -> None:
    with tarfile.open(folder / "all.tar", "w") as tar:
        for number, (label, content) in enumerate(pictures(count)):
            for ending, body in (("jpg", content), ("cls", b"%d" % label)):
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(body)
                tar.addfile(member, io.BytesIO(body))


WRITERS = {"folders": write_folders, "parquet": write_parquet, "arrays": write_arrays, "shard": write_shard}


def measure(folder: Path, workdir: Workdir) -> Cost:
    def load() -> tuple[float, float, int]:
        start, cpu_start = time.perf_counter(), time.process_time()
        images = open_data(Data(data=str(folder)), workdir)
        pixels = load_pixels(images, Preprocessing(size=SIDE), workdir.cache)
        return time.perf_counter() - start, time.process_time() - cpu_start, pixels.nbytes

    first, first_cpu, size = load()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(first, first_cpu, load()[0], size / 1e6, peak / 1e6)


def cost_of(form: str, count: int) -> Cost:
    """Written and measured in new processes, so that the peak memory is the reading's alone."""
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as process,
    ):
        (folder := Path(scratch, "images")).mkdir()
        process.submit(WRITERS[form], folder, count).result()
        return process.submit(measure, folder, Workdir(Path(scratch, "work"))).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=WRITERS, default="folders")
    parser.add_argument("--images", type=int, default=LARGE, help="In the larger set.")
    arguments = parser.parse_args()
    counts = arguments.images // 10, arguments.images
    small, large = (cost_of(arguments.format, count) for count in counts)
    print(f"{'':<20}{counts[0]:>10,}{counts[1]:>10,}{'ratio':>8}")
    for name, few, many in zip(Cost._fields, small, large, strict=True):
        print(f"{name:<20}{few:>10.2f}{many:>10.2f}{many / few:>8.1f}")
    targets = {
        f"at most {MAX_RATIO} times as long": large.first_seconds <= MAX_RATIO * small.first_seconds,
        "at most twice the memory": large.peak_megabytes <= 2 * small.peak_megabytes,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

"""What `predict` costs: its speed on 12-megapixel JPEGs against another checkout's, and memory at 1,000 classes.

Run as `python -m benchmarks.predict_cost CHECKOUT`, where the folder holds the source to compare with.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.tiny import save_tiny_model

PHOTOS, CLASSES, FEW, MANY = 32, 1000, 2000, 20_000
LEAST_SPEEDUP, MOST_GROWTH = 2.5, 1.3
HERE = Path(__file__).parents[1]
# Each checkout fits its own default classifier. The first prediction builds the network.
TIMED = """
import json, sys, time
from pathlib import Path
from cdfsl_bench import Classifier
from cdfsl_bench.encoder.hardware import prepare_process
prepare_process()
scratch = Path(sys.argv[1])
classifier = Classifier.fit(scratch / "labelled", image_size=112, device="cpu", workdir=sys.argv[2])
classifier.predict(scratch / "labelled" / "0")
start = time.perf_counter(), time.process_time()
classifier.predict(scratch / "photos")
print(json.dumps([time.perf_counter() - start[0], time.process_time() - start[1]]))
"""


def write_photos(folder: Path) -> None:
    """Shapes with grain, which compress about as a phone's photos do."""
    folder.mkdir()
    random = np.random.default_rng(0)
    shapes = Image.fromarray(random.integers(20, 230, (60, 80, 3), dtype=np.uint8)).resize((4000, 3000))
    content = io.BytesIO()
    grain = random.integers(0, 12, (3000, 4000, 1), dtype=np.uint8)
    Image.fromarray(np.asarray(shapes).clip(0, 243) + grain).save(content, "JPEG", quality=90)
    for number in range(PHOTOS):
        (folder / f"{number}.jpg").write_bytes(content.getvalue())
    print(f"{PHOTOS} photos of {content.tell() / 1e6:.1f} MB")


def write_tiles(folder: Path, folders: int, each: int) -> Path:
    random = np.random.default_rng(folders)
    for label in range(folders):
        (folder / str(label)).mkdir(parents=True)
        for number in range(each):
            tile = random.integers(0, 256, (16, 16, 3), dtype=np.uint8)
            Image.fromarray(tile).save(folder / str(label) / f"{number}.bmp")
    return folder


def seconds(checkout: Path, scratch: Path) -> list[float]:
    """By the clock, and of the processor. Python finds the package in its working folder first."""
    command = [sys.executable, "-B", "-c", TIMED, scratch, tempfile.mkdtemp(dir=scratch)]
    return json.loads(subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE).stdout)


def peak_megabytes(*arguments: object) -> float:
    command = [sys.executable, "-m", "cdfsl_bench", *map(str, arguments)]
    with subprocess.Popen(command, cwd=HERE, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def speedup(released: Path, scratch: Path) -> float:
    write_photos(scratch / "photos")
    write_tiles(scratch / "labelled", 2, 4)
    before, now = seconds(released, scratch), seconds(HERE, scratch)
    for name, old, new in zip(("clock", "processor"), before, now, strict=True):
        print(
            f"{name} seconds a photo: {old / PHOTOS:.3f} released, {new / PHOTOS:.3f} now, ratio {old / new:.1f}"
        )
    return min(np.divide(before, now))


def growth(scratch: Path) -> float:
    """With a tiny network, so that its weights hide nothing."""
    file, model = scratch / "classes.safetensors", save_tiny_model(scratch / "tiny")
    classes = write_tiles(scratch / "classes", CLASSES, 2)
    peak_megabytes(
        "fit", classes, "--model", model, "--image-size", 16, "--out", file, "--workdir", scratch / "w"
    )
    folders = [write_tiles(scratch / str(count), count // 1000, 1000) for count in (FEW, MANY)]
    few, many = (peak_megabytes("predict", file, folder, "--format", "csv") for folder in folders)
    print(f"peak MB with {CLASSES:,} classes: {few:.0f} for {FEW:,} images, {many:.0f} for {MANY:,}")
    return many / few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    released = parser.parse_args().checkout
    with tempfile.TemporaryDirectory() as scratch:
        # Memory first: a child's peak starts at its parent's size, which the photos would raise.
        grown, faster = growth(Path(scratch)), speedup(released, Path(scratch))
    targets = {
        f"{faster:.1f} times as fast, of {LEAST_SPEEDUP}": faster >= LEAST_SPEEDUP,
        f"{grown:.2f} times the memory, of {MOST_GROWTH}": grown <= MOST_GROWTH,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

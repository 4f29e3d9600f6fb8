"""How well copies are found by content, and what the search costs beside decoding the images.

    python -m benchmarks.copies              # the cost, on 10,000 and 100,000 drawn pictures
    python -m benchmarks.copies SAMPLES      # copies found and false partners in each zip of a folder

Where `pdqhash` is installed, the second also measures it, over all pairs.
"""

import io
import sys
import time
import tracemalloc
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from cdfsl_bench.data.decode import decode, examine
from cdfsl_bench.data.files import is_image
from cdfsl_bench.data.likeness import has_copy, join_copies
from cdfsl_bench.data.signature import SIGNATURE_BYTES

SMALL, LARGE = 10_000, 100_000
SIDE = 64
COPIES_OF_A_SAMPLE = 500
MAX_RATIO = 12
MAX_PARTNERED = 0.01
# The distance that PDQ's authors advise, and a looser one.
PDQ_DISTANCES = (31, 50)


class Cost(NamedTuple):
    """Times are processor seconds, which other work on the machine disturbs less."""

    decode_seconds: float
    # Decoding and the signature together, as the first opening of a set does them.
    examine_seconds: float
    join_seconds: float
    join_frames_seconds: float
    has_copy_seconds: float
    join_megabytes: float
    percent_found: float
    false_partners: float


def jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG")
    return content.getvalue()


def copy_of(content: bytes, random: np.random.Generator) -> bytes:
    """Resized by 0.7-1.3, brightened by 0.85-1.2, flipped or turned, and saved as a JPEG."""
    image, scale = decode(content, None), random.uniform(0.7, 1.3)
    image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BILINEAR)
    image = ImageEnhance.Brightness(image).enhance(random.uniform(0.85, 1.2))
    return jpeg(image.transpose(Image.Transpose(int(random.integers(7)))))


def signatures_of(files: list[bytes]) -> np.ndarray:
    joined = bytes.fromhex("".join(examine(content).signature for content in files))
    return np.frombuffer(joined, np.uint8).reshape(-1, SIGNATURE_BYTES)


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def cost_of(count: int) -> Cost:
    """A tenth of the images are copies. `join_frames` is a set that is all nearly one picture."""
    random, copied = np.random.default_rng(0), count // 10
    coarse = (random.integers(0, 256, (20, 20, 3), dtype=np.uint8) for _ in range(count - copied))
    files = [jpeg(Image.fromarray(each).resize((SIDE, SIDE))) for each in coarse]
    files += [copy_of(content, random) for content in files[:copied]]

    decoding = seconds_of(lambda: all(decode(content, None) for content in files))
    start = time.process_time()
    signatures = signatures_of(files)
    examining = time.process_time() - start
    frames = signatures[0] ^ np.packbits(
        random.integers(0, 200, (count, 8 * SIGNATURE_BYTES), np.uint8) == 0, axis=1
    )
    searches = [
        partial(join_copies, signatures),
        partial(join_copies, frames),
        partial(has_copy, signatures[::2], signatures[1::2]),
    ]
    joining, joining_frames, comparing = (seconds_of(search, repeats=3) for search in searches)
    tracemalloc.start()
    joined = join_copies(signatures)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = float(np.mean(joined[:copied] == joined[-copied:]))
    false = count - copied - len(np.unique(joined[:-copied]))
    return Cost(decoding, examining, joining, joining_frames, comparing, peak / 1e6, 100 * found, false)


def measure_cost() -> dict[str, bool]:
    small, large = cost_of(SMALL), cost_of(LARGE)
    print(f"{'':<22}{SMALL:>10,}{LARGE:>10,}{'ratio':>8}")
    for name, few, many in zip(Cost._fields, small, large, strict=True):
        print(f"{name:<22}{few:>10.2f}{many:>10.2f}{many / few if few else np.nan:>8.1f}")
    return {
        "joining takes no longer than decoding": large.join_seconds <= large.decode_seconds,
        f"at most {MAX_RATIO} times the time": large.join_seconds <= MAX_RATIO * small.join_seconds,
        f"at most {MAX_RATIO} times the memory": large.join_megabytes <= MAX_RATIO * small.join_megabytes,
    }


def pdq_shares(files: list[bytes], copies: list[bytes]) -> list[float]:
    """At each distance, the share of the copies that are found, and of the files that get a partner."""
    dihedral = import_module("pdqhash").compute_dihedral
    bits = np.array(
        [dihedral(np.asarray(decode(content, None)))[0] for content in files + copies], np.float32
    )
    signs = 2 * bits - 1
    agreement = np.full((len(signs), len(files)), -np.inf, np.float32)
    for orientation in range(8):
        np.maximum(agreement, signs[:, orientation] @ signs[: len(files), 0].T, out=agreement)
    np.fill_diagonal(agreement, -np.inf)
    nearest = (signs.shape[2] - agreement.max(axis=1)) / 2
    return [
        float(np.mean(part <= most))
        for most in PDQ_DISTANCES
        for part in np.split(nearest, [len(files)])[::-1]
    ]


def measure_samples(folder: Path) -> dict[str, bool]:
    with_pdq = find_spec("pdqhash") is not None
    kinds = ["", *(f"PDQ {most} " for most in PDQ_DISTANCES if with_pdq)]
    print(f"{'':<14}", *(f"{kind + figure:>17}" for kind in kinds for figure in ("found", "partnered")))
    targets = {}
    for path in sorted(folder.glob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            files = list(dict.fromkeys(archive.read(name) for name in archive.namelist() if is_image(name)))
        random = np.random.default_rng(0)
        copies = [
            copy_of(files[index], random) for index in random.permutation(len(files))[:COPIES_OF_A_SAMPLE]
        ]
        signatures = signatures_of(files)
        joined = join_copies(signatures)
        partnered = np.mean(np.bincount(joined)[joined] > 1)
        shares = [has_copy(signatures_of(copies), signatures).mean(), partnered]
        if with_pdq:
            shares += pdq_shares(files, copies)
        print(f"{path.stem:<14}", *(f"{share:>17.1%}" for share in shares))
        targets[f"under {MAX_PARTNERED:.0%} of {path.stem} gets a partner"] = bool(partnered < MAX_PARTNERED)
    return targets


def main() -> None:
    targets = measure_samples(Path(sys.argv[1])) if len(sys.argv) > 1 else measure_cost()
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

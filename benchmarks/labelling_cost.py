"""What `label` costs on drawn images: a round beside the features' time, and peak memory.

python -m benchmarks.labelling_cost [--images 100000] [--image-size 112]
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.speed_baselines import seconds_of
from benchmarks.unlabelled_cost import CLASSES, MOST_GB, draw
from cdfsl_bench.api.labelling import open_desk
from cdfsl_bench.classifier.bank import Bank
from cdfsl_bench.encoder.hardware import prepare_process
from cdfsl_bench.labels.sheet import open_sheet

ROUNDS, MOST_SHARE = 10, 1 / 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--image-size", type=int, default=112)
    options = parser.parse_args()
    prepare_process()
    random, fill, passes, rounds = np.random.default_rng(0), Bank.fill, [], []
    Bank.fill = lambda *arguments: passes.append(seconds_of(lambda: fill(*arguments)))
    with tempfile.TemporaryDirectory() as scratch:
        folder, method = Path(scratch), {"image_size": options.image_size, "device": "cpu"}
        for number in range(options.images):
            draw(folder / "pool" / f"{number}.jpg", number % CLASSES, random)
        desk = open_desk(str(folder / "pool"), folder / "labels.csv", folder / "work", None, {}, method)
        for _ in range(ROUNDS):
            start = time.perf_counter()
            with open_sheet(desk.table) as sheet:
                desk.start_round(sheet)
                cards = desk.state(sheet)["cards"]
                rounds.append(time.perf_counter() - start)
                for card in cards:
                    sheet.label(card["file"], f"class {int(Path(card['file']).stem) % CLASSES}", None)
        counting = seconds_of(lambda: desk.counts(sheet))
        fitting = seconds_of(lambda: desk.fit(folder / "classifier"))
    features, peak = passes[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{options.images:,} images: features {features:.0f} s, and the slowest of {ROUNDS} rounds {max(rounds):.2f} s,"
    )
    print(
        f"which is 1/{features / max(rounds):.0f}. Counts {counting:.2f} s, the classifier {fitting:.0f} s."
    )
    print(f"Peak memory {peak:.2f} GB.")
    sys.exit(not (peak <= MOST_GB and max(rounds) < MOST_SHARE * features))


if __name__ == "__main__":
    main()

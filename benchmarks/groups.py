"""Do the pixels find true groups under unknown names, leave unrelated images apart, and do so quickly?

    python -m benchmarks.groups PHOTOS

PHOTOS is any labelled set of 2,000 or more unrelated photos. It exits 1 if a target is missed.
"""

import argparse
import io
import random
import sys
import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from cdfsl_bench import Classifier, evaluate
from cdfsl_bench.cache import Workdir
from cdfsl_bench.data import load_pixels, open_data
from cdfsl_bench.data.deciding import name_groups
from cdfsl_bench.data.layouts import read_layout
from cdfsl_bench.data.locating import open_place
from cdfsl_bench.records.data import Data, Preprocessing

CLASSES, SOURCES, VIEWS, SIZE = 5, 80, 5, 64
MARKS = ("", "gespiegelt", "um_30_gedreht", "heller", "ausschnitt_2")
Change = Callable[[Image.Image, random.Random], Image.Image]


def crop(photo: Image.Image, draw: random.Random) -> Image.Image:
    left, top = (draw.randrange(photo.width // 5) for _ in range(2))
    return photo.crop((left, top, left + 4 * photo.width // 5, top + 4 * photo.height // 5))


def turn(photo: Image.Image, draw: random.Random) -> Image.Image:
    return photo.rotate(draw.uniform(0, 360), expand=True)


def light(photo: Image.Image, draw: random.Random) -> Image.Image:
    return ImageEnhance.Brightness(crop(photo, draw)).enhance(draw.uniform(0.6, 1.4))


SCHEMES: dict[str, Change] = {
    "{label}/{source:05}_{view:05}": crop,
    "{label}/{mark} {word}": turn,
    "{label}/{word}~{mark}": light,
    "{label}/R{serial}-mus{source}-L": crop,
    "{label}/样本{source}角度{view}": turn,
    "{label}/{hash}.v{view}": light,
    "{label}/9{source:03}{view}": crop,
    "{label}/séance {source}/{serial}": turn,
    "{split}/{label}/кадр{view}_{word}": crop,
    "{label}/2031-04-{view:02} {word} ({serial})": light,
}


def word(draw: random.Random) -> str:
    return "".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(4, 8)))


def write(path: Path, pictures: Iterable[tuple[str, Image.Image]]) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for name, picture in pictures:
            content = io.BytesIO()
            picture.save(content, "JPEG")
            archive.writestr(f"{name}.jpg", content.getvalue())
    return path


def versions(photos: list[Image.Image], scheme: str, change: Change) -> Iterator[tuple[str, Image.Image]]:
    """Under labels that mean nothing."""
    draw = random.Random(scheme)
    serials = draw.sample(range(10**5), SOURCES * VIEWS)
    for source, photo in enumerate(draw.sample(photos, SOURCES)):
        own = {"label": f"k{source % CLASSES}", "word": word(draw), "hash": f"{draw.getrandbits(64):x}"}
        for view, mark in enumerate(MARKS):
            fields = {
                "view": view,
                "mark": mark,
                "serial": serials.pop(),
                "split": draw.choice(["train", "test"]),
            }
            yield scheme.format(source=source, **own, **fields), change(photo, draw)


def leaks(photos: list[Image.Image], scratch: Path) -> bool:
    """Over new photos for each scheme, the mean accuracy must be within two standard errors of chance."""
    print("| Names | Groups | `evaluate` | `fit` | `evaluate`, groups ignored |\n|---|--:|--:|--:|--:|")
    options, rows = {"image_size": SIZE, "workdir": scratch / "work"}, []
    for number, (scheme, change) in enumerate(SCHEMES.items()):
        path = write(scratch / f"leak{number}.zip", versions(photos, scheme, change))
        groups = len(set(open_data(Data(data=str(path)), Workdir(scratch / "work")).groups))
        apart, ignored = (
            evaluate(path, groups=each, quiet=True, **options)["accuracy"] for each in ("auto", "ignored")
        )
        rows.append([apart, Classifier.fit(path, **options).report.accuracy, ignored])
        print(
            f"| `{scheme}`, {change.__name__} | {groups} | {' | '.join(f'{each:.1f}' for each in rows[-1])} |",
            flush=True,
        )
    mean, error = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1) / np.sqrt(len(rows))
    cells = " | ".join(f"{value:.1f} ± {2 * spread:.1f}" for value, spread in zip(mean, error, strict=True))
    print(f"| mean; chance is {100 / CLASSES:.0f} | of {SOURCES} | {cells} |")
    return bool((mean - 2 * error <= 100 / CLASSES)[:2].all())


def random_names(draw: random.Random, count: int) -> list[str]:
    """Two to five parts, of which some repeat in runs or in turn, and a count that keeps the names apart."""
    parts: list[list[str]] = [[f"{at:04}" for at in draw.sample(range(count), count)]]
    for _ in range(draw.randint(1, 4)):
        values, size = (
            [draw.choice([word(draw), f"p{at}", str(at)]) for at in range(count)],
            draw.randint(2, 20),
        )
        parts.append([values[at // size if size % 2 else at % size] for at in range(count)])
    draw.shuffle(parts)
    return list(map(draw.choice("_- .").join, zip(*parts, strict=True)))


def false_groups(photos: list[Image.Image], scratch: Path) -> bool:
    grouped = 0
    for seed in range(100):
        draw = random.Random(seed)
        count, classes = draw.choice([24, 60, 200, 600]), draw.randint(2, 6)
        names = [f"k{at * classes // count}/{name}" for at, name in enumerate(random_names(draw, count))]
        path = write(scratch / f"free{seed}.zip", zip(names, draw.sample(photos, count), strict=True))
        grouped += any(open_data(Data(data=str(path)), Workdir(scratch / "work")).group_names)
    print(f"\nUnrelated photos get groups under {grouped} of 100 random naming schemes.")
    return grouped <= 1


def cost(photos: list[Image.Image], scratch: Path) -> bool:
    """Long names with true groups in them: many clues, and a second round."""
    print("\n| Images | First opening | Testing the clues | Added |\n|--:|--:|--:|--:|")
    draw = random.Random(0)
    for count in (10_000, 100_000):
        folder = scratch / f"large{count}"
        for source in range(count // VIEWS):
            (place := folder / f"k{source % 10}").mkdir(parents=True, exist_ok=True)
            photo = Image.blend(*draw.sample(photos, 2), 0.5)
            for view in range(VIEWS):
                name = f"{uuid.UUID(int=draw.getrandbits(128))}_lab{source % 7} s{source}_{view}.jpg"
                crop(photo, draw).save(place / name)
        data, start = Data(data=str(folder)), time.perf_counter()
        open_data(data, Workdir(scratch / f"whole{count}"))
        whole = time.perf_counter() - start
        with open_place(data, Workdir(scratch / f"clues{count}"), every_split=False) as (_, place):
            entries, start = read_layout(place).entries, time.perf_counter()
            name_groups(entries, place.lineups)
            clues = time.perf_counter() - start
        print(f"| {count:,} | {whole:.1f} s | {clues:.1f} s | {clues / (whole - clues):.0%} |", flush=True)
    return clues <= (whole - clues) / 5


def main() -> None:
    parts = {each.__name__: each for each in (leaks, false_groups, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Workdir(Path(scratch, "work"))
        pixels = load_pixels(
            open_data(Data(data=arguments.photos), workdir), Preprocessing(size=80), workdir.cache
        )
        photos = list(map(Image.fromarray, pixels))
        met = [parts[name](photos, Path(scratch)) for name in arguments.only]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

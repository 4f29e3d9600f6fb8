"""From a folder of unlabelled images to the ones worth labelling, a page to label them on, and counts."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cdfsl_bench.api.classifier import Classifier
from cdfsl_bench.api.method import choose_method
from cdfsl_bench.api.places import find_places
from cdfsl_bench.cache import Workdir
from cdfsl_bench.classifier.fitting import check_method
from cdfsl_bench.classifier.unlabelled import TooFewError
from cdfsl_bench.data import ImageSet, open_data
from cdfsl_bench.data.opening import survey_unlabelled
from cdfsl_bench.data.unseen import Matcher, seen_by
from cdfsl_bench.labels.desk import Desk, shown_part
from cdfsl_bench.labels.guessing import doubt_of, logits_from
from cdfsl_bench.labels.picks import MOST_PICKS, pick_images
from cdfsl_bench.labels.sheet import open_sheet
from cdfsl_bench.labels.space import Space
from cdfsl_bench.progress import Bars, progress_bars
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError


def pick(
    data: str | Path,
    count: int = 20,
    *,
    labelled: str | Path | None = None,
    workdir: str | Path | None = None,
    db: str | None = None,
    quiet: bool = False,
    **method: Any,
) -> list[str]:
    """The images most worth labelling next, the best first, and one of a group. Other keywords are as in `fit`."""
    if not 1 <= count <= MOST_PICKS:
        raise InputError(
            f"--count needs a number from 1 to {MOST_PICKS:,}. Pick more once those are labelled."
        )
    (folder, db), wanted = find_places(workdir, db), Data.taken_from(method, data=str(data))
    with progress_bars(quiet=quiet) as bars:
        pool = _open_pool(wanted, folder, bars)
        known = None
        if labelled is not None:
            reading = Data(data=str(labelled), skip_damaged=wanted.skip_damaged, groups=wanted.groups)
            known = open_data(reading, folder, every_split=True).as_said()
        space = _space(pool, method, folder, db, bars)
        points, examples, doubt = space.points(pool), torch.empty(0), None
        allowed = np.ones(len(pool), bool)
        if known is not None:
            examples, allowed = space.points(known), ~Matcher(pool, folder).mask(pool, seen_by("fit", known))
            doubt = doubt_of(logits_from(examples, known.labels, len(known.classes), points))
        picked = pick_images(points, count, pool.groups, allowed, examples, doubt)
        if len(picked) < count:
            bars.say(
                f"note: only {len(picked):,} group(s) have no label. With --groups ignored, each image counts."
            )
    place = Path(pool.origin.place)
    return [
        str(_as_typed(place / name, data)) if (place / name).is_file() else name
        for name in pool.paths[picked]
    ]


def open_desk(
    data: str, table: Path, workdir: Path, db: str | None, reading: dict[str, Any], method: dict[str, Any]
) -> Desk:
    (folder, db), wanted = find_places(workdir, db), Data.checked(reading | {"data": data})
    table = table.expanduser().resolve()
    if table.suffix.lower() != ".csv":
        raise InputError(f"--labels needs the name of a .csv file, not {table.name}.")
    table.parent.mkdir(parents=True, exist_ok=True)
    with open_sheet(table), progress_bars() as bars:  # A table that cannot be read should cost no pass.
        pool = _open_pool(wanted, folder, bars)
    if not Path(pool.origin.place, pool.paths[0]).is_file():
        raise InputError(f"a label table names files, so `label` needs a folder of them. Unpack {data}.")
    with progress_bars() as bars:
        pool = shown_part(pool)
        for note in pool.notes:
            bars.say(f"note: {note}")
        points = _space(pool, method, folder, db, bars).points(pool)

    def fit(file: Path) -> None:
        options: dict[str, Any] = method | {
            "workdir": folder.root,
            "db": db,
            "groups": wanted.groups,
            "skip_damaged": True,
        }
        try:
            classifier = Classifier.fit(table, unlabelled=pool.origin.place, **options)
        except TooFewError:
            classifier = Classifier.fit(table, **options)
        classifier.save(file)

    return Desk(pool, points, table, fit)


def _open_pool(wanted: Data, workdir: Workdir, bars: Bars) -> ImageSet:
    return survey_unlabelled(wanted, workdir, bars.counter("checking images")).usable(wanted).as_said()


def _space(pool: ImageSet, keywords: dict[str, Any], workdir: Workdir, db: str | None, bars: Bars) -> Space:
    if own := [name for name in ("features", "head") if keywords.get(name) is not None]:
        raise InputError(
            f"picks are made under the unlabelled metric, so --{own[0]} has no part. Leave it out."
        )
    choice = choose_method(keywords, workdir, db)
    method = choice.method.replace(metric=None)
    check_method(method)
    return Space(method, pool, workdir, choice.device, bars.counter("images"))


def _as_typed(file: Path, data: str | Path) -> Path:
    """From the current folder, unless the user gave a whole path."""
    return file if Path(data).expanduser().is_absolute() else Path(os.path.relpath(file))

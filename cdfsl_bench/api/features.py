"""A method's features of a data set, for use elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np

from cdfsl_bench.api.method import choose_method
from cdfsl_bench.api.places import find_places
from cdfsl_bench.data.opening import survey_any
from cdfsl_bench.data.unseen import Matcher
from cdfsl_bench.fewshot.evaluator import Evaluator
from cdfsl_bench.progress import advancing, progress_bars
from cdfsl_bench.records.data import Data
from cdfsl_bench.records.errors import InputError


def extract_features(
    data: str | Path,
    *,
    labels: bool = True,
    workdir: str | Path | None = None,
    db: str | None = None,
    quiet: bool = False,
    **method: Any,
) -> dict[str, np.ndarray]:
    """`features`, `paths`, `labels`, `groups`, `splits` and `seen`, each with a row for each image.

    The other keywords are those of `evaluate`. With `labels=False`, or with no labels, it takes every image.
    """
    folder, db = find_places(workdir, db)
    wanted = Data.taken_from(method, data=str(data))
    with progress_bars(quiet=quiet) as bars:
        found = survey_any(wanted, folder, bars.counter("checking images"), labels=labels, every_split=True)
        images = found.usable(wanted).as_said()
        choice = choose_method(method, folder, db)
        if choice.method.finetune:
            raise InputError("this method is fine-tuned in each episode, so it has no features of its own.")
        evaluator = Evaluator(folder, choice.device, advance=advancing(bars.counter("images"), len(images)))
        features = evaluator.features(choice.method, images).cpu().numpy()
    arrays = {
        "features": features,
        "paths": images.paths.astype(str),
        "labels": np.array(images.classes)[images.labels],
        "groups": np.unique(images.groups, return_inverse=True)[1],
        "splits": images.splits,
        "seen": Matcher(images, folder).mask(images, choice.seen),
    }
    order = np.argsort(arrays["paths"], kind="stable")
    return {name: each[order] for name, each in arrays.items()}

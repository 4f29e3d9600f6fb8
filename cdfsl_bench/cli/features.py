"""`features`: a data set's features, as NumPy arrays."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DbOption,
    LabelsOption,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading

FORMAT_VERSION = 1
VERSION_KEY = "cdfsl_bench_features"


@with_reading
def features(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.npz", dir_okay=False, help="Where the arrays go.")],
    method: dict[str, Any],
    reading: dict[str, Any],
    labels: LabelsOption = True,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Save each image's feature, with its path, label and group."""
    import numpy as np

    from cdfsl_bench.api.features import extract_features
    from cdfsl_bench.cache import atomic

    _check_destination(out)
    arrays: dict[str, Any] = extract_features(
        data, labels=labels, workdir=workdir, db=db, **method, **reading
    )
    arrays[VERSION_KEY] = FORMAT_VERSION
    with atomic(out) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)
    images, width = arrays["features"].shape
    print(f"{typer.format_filename(out)} has {width:,} numbers for each of {images:,} images.")


def _check_destination(path: Path) -> None:
    """Only an earlier file of features is ever replaced."""
    import zipfile

    from cdfsl_bench.records.errors import InputError

    if path.exists() and not (zipfile.is_zipfile(path) and zipfile.Path(path, f"{VERSION_KEY}.npy").exists()):
        raise InputError(
            f"{path} exists, and `features` did not write it. Choose another name, or remove it."
        )
    path.parent.mkdir(parents=True, exist_ok=True)

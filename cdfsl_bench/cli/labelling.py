"""`pick`, `label` and `count`."""

import csv
import json
import sys
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DbOption,
    DeviceOption,
    PortOption,
    WorkdirOption,
)
from cdfsl_bench.cli.predict import ClassifierArgument, Format
from cdfsl_bench.cli.reading import with_reading


@with_reading
def pick(
    data: DataArgument,
    method: dict[str, Any],
    reading: dict[str, Any],
    count: Annotated[int, typer.Option(metavar="N", help="How many. About one for each class is best.")] = 20,
    labelled: Annotated[str | None, typer.Option(metavar="DATA", help="The labels so far.")] = None,
    form: Annotated[Format, typer.Option("--format", help="CSV is a label table to fill in.")] = Format.table,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Print the images that are most worth labelling next."""
    from cdfsl_bench.api import labelling
    from cdfsl_bench.data.layouts.table import DRAWN_COLUMN
    from cdfsl_bench.labels.table import as_cell

    files = labelling.pick(data, count, labelled=labelled, workdir=workdir, db=db, **method | reading)
    if form == Format.csv:
        # The empty column tells `count` and `fit` that these were not drawn at random.
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            [("file", "label", DRAWN_COLUMN), *((as_cell(each), "", "") for each in files)]
        )
    elif form == Format.json:
        print(json.dumps(files, indent=2))
    else:
        sys.stdout.writelines(f"{typer.format_filename(each)}\n" for each in files)


@with_reading
def label(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A folder of images. They are never changed.")],
    method: dict[str, Any],
    reading: dict[str, Any],
    labels: Annotated[
        Path, typer.Option(metavar="FILE.csv", dir_okay=False, help="The label table to start or go on with.")
    ] = Path("labels.csv"),
    host: Annotated[
        str, typer.Option(metavar="H", help="0.0.0.0 lets a phone in, with a token in the address.")
    ] = "127.0.0.1",
    port: PortOption = 8000,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Serve a page on which to label the images that teach the most, and to count the classes."""
    from cdfsl_bench.api.labelling import open_desk
    from cdfsl_bench.web.server import listen, serve_labelling

    with listen(host, port) as listener:
        serve_labelling(open_desk(data, labels, workdir, db, reading, method), listener, host)


@with_reading
def count(
    file: ClassifierArgument,
    data: DataArgument,
    reading: dict[str, Any],
    checked: Annotated[
        str | None,
        typer.Option(
            metavar="DATA", help="Labelled images that were drawn at random, or the table of `label`."
        ),
    ] = None,
    form: Annotated[Format, typer.Option("--format")] = Format.table,
    device: DeviceOption = "auto",
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Count each class's images, with an interval."""
    from rich.console import Console

    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.encoder.hardware import prepare_process
    from cdfsl_bench.progress import progress_bars
    from cdfsl_bench.report.writers.records import rows_to_csv
    from cdfsl_bench.report.writers.terminal import print_grid

    prepare_process()
    classifier = Classifier.load(file, device=device)
    with progress_bars() as bars:
        found = classifier.count(
            data, checked=checked, workdir=workdir, progress=bars.counter("images"), **reading
        )
    if form == Format.json:
        print(json.dumps(asdict(found), indent=2))
        return
    if form == Format.csv:
        sys.stdout.write(rows_to_csv(list(map(asdict, found.classes))))
    else:
        titles = ["class", "count", "low", "high", "uncorrected"] if found.checked else ["class", "count"]
        rows = [
            ([each.label, *(f"{value or 0:,}" for value in astuple(each)[1:])][: len(titles)], "")
            for each in found.classes
        ]
        how = (
            f", corrected by {found.checked:,} that were checked at random, with 95% intervals"
            if found.checked
            else ""
        )
        print_grid(Console(), f"{found.images:,} images{how}", titles, rows, {0})
    for note in found.notes:
        print(f"note: {note}", file=sys.stderr)

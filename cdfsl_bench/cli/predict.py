"""`predict`: labels for new images from a fitted classifier."""

import csv
import json
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

_COLUMNS = ("image", "label", "probability", "nearest", "nearest_label")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def predict(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `fit` wrote.")],
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    form: Annotated[
        Format, typer.Option("--format", help="JSON has every class's probability.")
    ] = Format.table,
    doubtful_first: Annotated[
        bool, typer.Option("--doubtful-first", help="Sort by probability, lowest first.")
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Name unreadable images on stderr, and label the rest.")
    ] = False,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda|mps", help="auto is CUDA where present.")
    ] = "auto",
) -> None:
    """Label images with a fitted classifier, each with a probability and its nearest labelled example."""
    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.encoder.hardware import prepare_process
    from cdfsl_bench.progress import progress_bars

    prepare_process()
    classifier = Classifier.load(file, device=device)
    with progress_bars() as bars, warnings.catch_warnings(record=True) as skipped:
        warnings.filterwarnings("always", "skipped")
        predictions = classifier.predict(images, skip_damaged=skip_damaged, progress=bars.counter("images"))
    for warning in skipped:
        print(warning.message, file=sys.stderr)
    if doubtful_first:
        predictions.sort(key=lambda prediction: prediction.probability)
    _print([vars(prediction) for prediction in predictions], form)


def _print(records: list[dict[str, Any]], form: Format) -> None:
    from rich.cells import cell_len, set_cell_size

    if form == Format.json:
        print(json.dumps(records, indent=2))
        return
    rows = [list(_COLUMNS)] + [
        [
            f"{record[name]:.3f}" if name == "probability" else typer.format_filename(record[name])
            for name in _COLUMNS
        ]
        for record in records
    ]
    if form == Format.csv:
        from cdfsl_bench.report.exports import _csv_value

        csv.writer(sys.stdout, lineterminator="\n").writerows(map(_csv_value, row) for row in rows)
        return
    # One line an image, however long its path, so that the table can be searched and piped.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())

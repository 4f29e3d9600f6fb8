"""`predict`: labels for new images from a fitted classifier."""

import csv
import json
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import DeviceOption

_COLUMNS = ("image", "label", "probability", "nearest", "nearest_label", "unfamiliar")

ClassifierArgument = Annotated[Path, typer.Argument(metavar="FILE", help="What `fit` wrote.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def predict(
    file: ClassifierArgument,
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
    device: DeviceOption = "auto",
) -> None:
    """Label images with a fitted classifier, each with a probability and its nearest labelled example."""
    from cdfsl_bench.classifier.fitted import Fitted
    from cdfsl_bench.classifier.inputs import decoded
    from cdfsl_bench.classifier.labelling import Labeller
    from cdfsl_bench.encoder.hardware import pick_device, prepare_process
    from cdfsl_bench.progress import progress_bars

    prepare_process()
    labeller = Labeller(Fitted.load(file), pick_device(device))
    header = labeller.fitted.header
    # Records wait on disk for their turn, since with many classes they would fill the memory.
    with tempfile.TemporaryFile() as waiting:
        places = []
        with progress_bars() as bars, warnings.catch_warnings(record=True) as skipped:
            warnings.filterwarnings("always", "skipped")
            reading = bars.counter("reading images")
            with decoded(images, header.bit_depth, header.preprocessing, skip_damaged, reading) as found:
                for prediction in labeller.predictions(*found, bars.counter("images")):
                    places.append((prediction.probability, waiting.tell()))
                    record = vars(prediction) | ({} if form == Format.json else {"probabilities": None})
                    waiting.write(json.dumps(record).encode() + b"\n")
        for warning in skipped:
            print(warning.message, file=sys.stderr)

        def records() -> Iterator[dict[str, Any]]:
            for _, place in sorted(places) if doubtful_first else places:
                waiting.seek(place)
                yield json.loads(waiting.readline())

        {Format.json: _print_json, Format.csv: _print_csv, Format.table: _print_table}[form](records())


def _print_json(records: Iterable[dict[str, Any]]) -> None:
    for index, record in enumerate(records):
        print(",\n" if index else "[\n", textwrap.indent(json.dumps(record, indent=2), "  "), sep="", end="")
    print("\n]")


def _print_csv(records: Iterable[dict[str, Any]]) -> None:
    from cdfsl_bench.report.writers.records import csv_value

    csv.writer(sys.stdout, lineterminator="\n").writerows(map(csv_value, row) for row in _rows(records))


def _print_table(records: Iterable[dict[str, Any]]) -> None:
    """One line an image, however long its path, so that the table can be searched and piped."""
    from rich.cells import cell_len, set_cell_size

    rows = list(_rows(records))
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths)).rstrip())


def _rows(records: Iterable[dict[str, Any]]) -> Iterator[list[str]]:
    yield list(_COLUMNS)
    for record in records:
        texts = {
            "probability": f"{record['probability']:.3f}",
            "unfamiliar": json.dumps(record["unfamiliar"]),
        }
        yield [texts.get(name) or typer.format_filename(record[name]) for name in _COLUMNS]

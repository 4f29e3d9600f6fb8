"""`score`: a saved classifier's accuracy on a new labelled set."""

import json
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.accuracy import accuracy_facts, print_report
from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DeviceOption,
    JsonOption,
    WorkdirOption,
)
from cdfsl_bench.cli.predict import ClassifierArgument
from cdfsl_bench.cli.reading import with_reading


@with_reading
def score(
    file: ClassifierArgument,
    data: DataArgument,
    reading: dict[str, Any],
    include_unlabelled: Annotated[
        bool,
        typer.Option("--include-unlabelled", help="Also score images that it learned from without labels."),
    ] = False,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Score a fitted classifier on labelled images that it was not fitted on."""
    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.encoder.hardware import prepare_process
    from cdfsl_bench.progress import progress_bars

    prepare_process()
    classifier = Classifier.load(file, device=device)
    with progress_bars() as bars:
        progress = bars.counter("images")
        report = classifier.score(
            data,
            include_unlabelled=include_unlabelled,
            workdir=workdir,
            progress=progress,
            **reading,
        )
    if as_json:
        print(json.dumps({"file": str(file)} | report.model_dump(), indent=2))
        return
    unfamiliar = (
        f"{report.unfamiliar:,} ({report.unfamiliar / report.images:.1%}), which are scored like the rest"
    )
    print_report(
        report, [*accuracy_facts(report, "on images that it was not fitted on"), ("unfamiliar", unfamiliar)]
    )

"""`fit`: a labelled set to a classifier in one file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DbOption,
    JsonOption,
    RerootOption,
    SkipDamagedOption,
    SplitOption,
    WorkdirOption,
)

if TYPE_CHECKING:
    from cdfsl_bench.classifier.fitted import FitReport

_MATRIX_CLASSES = 40


def fit(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where the classifier goes.")],
    method: dict[str, Any],
    search: Annotated[
        bool, typer.Option("--search", help="Try other heads and temperatures, and keep a gain that is real.")
    ] = False,
    crop: Annotated[
        bool, typer.Option("--crop", help="Crop to the centre, as the benchmark does, instead of seeing all.")
    ] = False,
    split: SplitOption = None,
    reroot: RerootOption = None,
    skip_damaged: SkipDamagedOption = False,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Fit a classifier to labelled images, and print its cross-validated accuracy."""
    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.classifier.fitted import check_destination
    from cdfsl_bench.classifier.fitting import describe
    from cdfsl_bench.progress import progress_bars

    check_destination(out)
    with progress_bars() as bars:
        keywords = method | {"split": split, "reroot": reroot, "skip_damaged": skip_damaged}
        classifier = Classifier.fit(
            data,
            search=search,
            crop=crop,
            workdir=workdir,
            db=db,
            progress=bars.counter("images"),
            **keywords,
        )
    classifier.save(out)
    chosen = describe(classifier.method)
    if as_json:
        print(json.dumps({"file": str(out), "method": chosen} | classifier.report.model_dump(), indent=2))
    else:
        lines = [*_facts(classifier.report, chosen, out), "", *_confusion(classifier.report)]
        print("\n".join(lines))


def _facts(report: "FitReport", method: str, out: Path) -> list[str]:
    low, high = report.interval
    facts = [
        ("saved", str(out)),
        ("images", f"{report.images:,} in {len(report.classes)} classes and {report.groups:,} groups"),
        ("method", method),
        (
            "accuracy",
            f"{report.accuracy:.1f}% (95% interval {low:.1f} to {high:.1f}), by {report.folds}-fold "
            "cross-validation",
        ),
        ("balanced", f"{report.balanced_accuracy:.1f}%, with every class counting the same"),
    ]
    if search := report.search:
        verdict = (
            "so its choice is used" if search.kept else "which is no real gain, so the plain method stays"
        )
        facts += [
            ("search", f"the best of {search.candidates} candidates is {search.best}"),
            (
                "",
                f"on held-out images searching gave {search.gain:+.1f} points (p = {search.p_value:.3f}), {verdict}",
            ),
        ]
    return [f"{heading:<9} {text}" for heading, text in [*facts, *(("note", note) for note in report.notes)]]


def _confusion(report: "FitReport") -> list[str]:
    """Plain lines: a table that is fitted to the terminal would cut its numbers short."""
    from rich.cells import cell_len, set_cell_size

    numbers = range(1, len(report.classes) + 1)
    names = [f"{number:>2} {name}" for number, name in zip(numbers, report.classes, strict=True)]
    width, cell = max(map(cell_len, names)), len(str(max(len(names), *map(max, report.confusion)))) + 2
    whole = len(names) <= _MATRIX_CLASSES

    def line(name: str, right: str, values: Any) -> str:
        return f"{set_cell_size(name, width)} {right:>6}" + "".join(
            f"{each:>{cell}}" for each in values if whole
        )

    title = (
        "Rows are true classes, and columns predicted ones." if whole else "--json has the confusion matrix."
    )
    return [
        title,
        line("", "right", numbers),
        *(
            line(name, f"{row[label] / sum(row):.0%}", row)
            for label, (name, row) in enumerate(zip(names, report.confusion, strict=True))
        ),
    ]

"""`fit`: a labelled set to a classifier in one file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdfsl_bench.cli.accuracy import Fact, accuracy_facts, print_report
from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DbOption,
    JsonOption,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading

if TYPE_CHECKING:
    from cdfsl_bench.classifier.reports import FitReport

_SUSPECTS_NAMED = 3


@with_reading
def fit(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where the classifier goes.")],
    method: dict[str, Any],
    reading: dict[str, Any],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="M", help="A timm name, hub repository or folder. Repeat it to choose among several."
        ),
    ] = None,
    unlabelled: Annotated[
        str | None, typer.Option(metavar="DATA", help="More images of the same kind, used if they help.")
    ] = None,
    use_unlabelled: Annotated[
        bool, typer.Option("--use-unlabelled", help="Use those, whatever cross-validation says.")
    ] = False,
    onnx: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write the classifier as ONNX.")
    ] = None,
    search: Annotated[
        bool, typer.Option("--search", help="Try other temperatures too, and keep a gain that is real.")
    ] = False,
    crop: Annotated[
        bool, typer.Option("--crop", help="Crop to the centre, as the benchmark does, instead of seeing all.")
    ] = False,
    scale_channels: Annotated[
        bool | None,
        typer.Option(
            "--scale-channels/--no-scale-channels", help="Divide each channel of the feature by its spread."
        ),
    ] = None,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Fit a classifier to labelled images, and print its cross-validated accuracy.

    It chooses the feature and the head by itself, unless --features, --head or --from names them.
    """
    from cdfsl_bench.api.classifier import Classifier
    from cdfsl_bench.classifier.fitted import check_destination, report_at
    from cdfsl_bench.classifier.onnx_file import check_onnx_destination
    from cdfsl_bench.classifier.recipes import Recipe
    from cdfsl_bench.data.files import SUSPECTS_ENDING
    from cdfsl_bench.progress import progress_bars
    from cdfsl_bench.records.errors import InputError

    check_destination(out)
    if onnx:
        if onnx.resolve() == out.resolve():
            raise InputError("--out and --onnx name one file. Give each its own.")
        check_onnx_destination(onnx)
    earlier, sheet = report_at(out), out.with_name(out.stem + SUSPECTS_ENDING)
    with progress_bars() as bars:
        classifier = Classifier.fit(
            data,
            model=model,
            unlabelled=unlabelled,
            use_unlabelled=use_unlabelled,
            contact_sheet=sheet,
            search=search,
            crop=crop,
            scale_channels=scale_channels,
            workdir=workdir,
            db=db,
            progress=bars.counter("images"),
            **method | reading,
        )
    classifier.save(out)
    if onnx:
        classifier.save_onnx(onnx)
    report, chosen = classifier.report, Recipe(classifier.method).describe()
    if as_json:
        print(
            json.dumps(
                {"file": str(out), "method": chosen, "model": classifier.method.backbone.model}
                | report.model_dump(),
                indent=2,
            )
        )
        return
    facts = [
        ("saved", f"{out} and {onnx}" if onnx else str(out)),
        ("method", chosen),
        ("flags", report.flags),
    ]
    if others := [flags for flags in report.compared if flags != report.flags]:
        facts.append(("preferred", f"to {' and '.join(others)}; the accuracy allows for that choice"))
    facts += accuracy_facts(report, f"by {report.folds}-fold cross-validation")
    if report.names is not None:
        facts.append(
            (
                "names",
                "the classifier uses them" if report.names else "they did not help, so it does without them",
            )
        )
    facts += [*_unlabelled_facts(report), *_suspect_facts(report, sheet)]
    print_report(report, [*facts, *_search_facts(report), *_fall_facts(earlier, report)])


def _unlabelled_facts(report: "FitReport") -> list[Fact]:
    if not (pool := report.unlabelled):
        return []
    text = f"{pool.images:,} of {pool.found:,} images"
    if pool.labelled:
        text += f", without {pool.labelled:,} that are labelled too"
    text += "; the classifier uses them" if pool.kept else "; they did not help, so it does without them"
    if pool.far is None:
        return [("unlabelled", text)]
    far = f"{pool.far:,} of them ({pool.far / pool.images:.0%}) lie far from every label, where about 10% is usual."
    caution = " They may be of classes that it lacks, and its accuracy does not speak for them"
    return [("unlabelled", text), ("far", far + caution * bool(pool.far))]


def _suspect_facts(report: "FitReport", sheet: Path) -> list[Fact]:
    if not report.suspects:
        return []
    lines = [
        (
            "",
            f"{typer.format_filename(each.image)}: not {each.label} but {each.predicted}? {each.probability:.0%}",
        )
        for each in report.suspects[:_SUSPECTS_NAMED]
    ]
    return [
        ("suspects", f"{len(report.suspects):,} held-out label(s) disagree; see {sheet}, or --json for all"),
        *lines,
    ]


def _search_facts(report: "FitReport") -> list[Fact]:
    if not (search := report.search):
        return []
    verdict = "so its choice is used" if search.kept else "which is no real gain, so the plain method stays"
    return [
        ("search", f"the best of {search.candidates} candidates is {search.flags}"),
        (
            "",
            f"on held-out images searching gave {search.gain:+.1f} points (p = {search.p_value:.3f}), {verdict}",
        ),
    ]


def _fall_facts(earlier: "FitReport | None", report: "FitReport") -> list[Fact]:
    grown = earlier and earlier.classes == report.classes and earlier.images < report.images
    if not (earlier and grown and (report.accuracy or 0) < (earlier.accuracy or 0)):
        return []
    text = (
        f"the classifier that this replaces had {earlier.accuracy:.1f}% from {earlier.images:,} images. Adding hard "
        "images lowers this figure even as the classifier improves; `cdfsl-bench score` on other images tells."
    )
    return [("note", text)]

"""`data check` and `data get`."""

import json
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    JsonOption,
    LabelsOption,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading

app = typer.Typer(
    help="Check a data set, or fetch a benchmark set.", no_args_is_help=True, rich_markup_mode=None
)

_DUPLICATES_SHOWN = 10
_FILES_SHOWN = 5


@app.command()
@with_reading
def check(
    data: DataArgument,
    reading: dict[str, Any],
    labels: LabelsOption = True,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Decode every image, and print what the set holds and which protocols it can serve."""
    from rich.progress import Progress

    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.cli.console import err
    from cdfsl_bench.data.opening import damage_error, survey_any
    from cdfsl_bench.data.summary import summarise
    from cdfsl_bench.records.data import Data

    wanted = Data.checked(reading | {"data": data})
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Decoding", total=None)
        found = survey_any(
            wanted,
            Workdir(workdir),
            lambda done, total: bar.update(task, completed=done, total=total),
            labels=labels,
            every_split=False,
        )
    summary = summarise(found, Workdir(workdir).cache)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(summary)
    if found.damaged and not wanted.skip_damaged:
        raise damage_error(wanted, found.damaged, len(found.images))


@app.command()
def get(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="eurosat, isic, chestx, cropdiseases or miniimagenet.")
    ],
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Download a benchmark set into the work folder, or say how to get one that needs a login."""
    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.cli.console import err
    from cdfsl_bench.data.download import download
    from cdfsl_bench.data.locating import home_of
    from cdfsl_bench.data.standards import STANDARDS
    from cdfsl_bench.records.base import suggest
    from cdfsl_bench.records.errors import InputError

    standard = STANDARDS.get(name.lower())
    if standard is None:
        raise InputError(f'"{name}" is not a benchmark set. {suggest(name, STANDARDS)}')
    folder = home_of(standard.name, Workdir(workdir))
    print(f"{standard.title}: {standard.citation}. Licence: {standard.licence}.", flush=True)
    if not (folder.is_dir() and any(folder.iterdir())):
        if not standard.downloads:
            raise InputError(
                f"{standard.title} cannot be downloaded from here. {standard.instructions}\n"
                f'Then give its path, or move or link it to {folder} to use the name "{standard.name}".'
            )
        err.print(f"Downloading and unpacking {len(standard.downloads)} archive(s).")
        download(standard, folder, progress=err.is_terminal)
    print(f"It is in {folder}. Next: cdfsl-bench data check {standard.name}")


def _print_summary(summary: dict[str, Any]) -> None:
    from rich.table import Table

    from cdfsl_bench.cli.console import out

    splits = ", ".join(f"{split} {count:,}" for split, count in summary["splits"].items())
    facts = [
        ("name", summary["name"] + (" (the standard copy)" if summary["standard"] else "")),
        ("layout", summary["layout"]),
        (
            "images",
            f"{summary['images']:,} in {len(summary['classes'])} classes and {summary['groups']:,} groups",
        ),
        (
            "grouped by",
            ", ".join([*([each["clue"] for each in summary["clues"]] or summary["grouped_by"]), "content"]),
        ),
        ("splits", splits or "none"),
        ("fingerprint", summary["fingerprint"]),
        ("duplicates", f"{len(summary['duplicates']):,} set(s) of identical files"),
        *(("", _describe_twins(twins)) for twins in summary["duplicates"][:_DUPLICATES_SHOWN]),
        ("copies", f"{len(summary['copies']):,} set(s) of files that show one picture"),
        *(("", _describe_twins(copies)) for copies in summary["copies"][:_DUPLICATES_SHOWN]),
        ("damaged", f"{len(summary['damaged']):,} file(s)"),
        *(("", f"{path}: {problem}") for path, problem in summary["damaged"].items()),
        *(("note", note) for note in summary["notes"]),
    ]
    for heading, text in facts:
        print(f"{heading:<12} {text}")

    if not summary["classes"]:
        return
    classes = Table("class", "images", box=None, pad_edge=False)
    classes.columns[0].overflow, classes.columns[1].justify = "fold", "right"
    for name, count in summary["classes"].items():
        classes.add_row(name, f"{count:,}")
    protocols = Table("protocol", "whole set", "half of each class", box=None, pad_edge=False)
    for protocol in summary["protocols"]:
        answers = ("yes" if protocol[pool] else "no" for pool in ("whole", "halved"))
        protocols.add_row("{ways}-way {shots}-shot, {queries} queries".format(**protocol), *answers)
    out.print("", classes, "", protocols)


def _describe_twins(twins: dict[str, list[str]]) -> str:
    text = " = ".join(twins["files"][:_FILES_SHOWN])
    if len(twins["files"]) > _FILES_SHOWN:
        text += f" and {len(twins['files']) - _FILES_SHOWN:,} more"
    if len(twins["classes"]) > 1:
        text += " (in different classes)"
    return text

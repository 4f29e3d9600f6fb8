"""`analyze`: the paper's attention analysis, for any backbone and data."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DbOption,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading

if TYPE_CHECKING:
    from cdfsl_bench.analysis.findings import Finding
    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.data import ImageSet
    from cdfsl_bench.records.method import Method
    from cdfsl_bench.records.seen import Seen
    from cdfsl_bench.store.database import Database

FORMAT_VERSION = 1


@with_reading
def analyze(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Data like the backbone's training data.")],
    targets: Annotated[list[str], typer.Argument(metavar="TARGETS...", help="Data from other domains.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="Where the figures and values go.")
    ],
    method: dict[str, Any],
    reading: dict[str, Any],
    classes: Annotated[int, typer.Option(metavar="N", help="The most classes to take from a set.")] = 10,
    images_per_class: Annotated[int, typer.Option(metavar="N", help="The most to take from a class.")] = 20,
    curve_tau: Annotated[
        list[float] | None,
        typer.Option(
            metavar="VALUE", help="A point of the curves besides 1. Repeatable. [default: 0, 0.5, 2]"
        ),
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="SWEEP:METHOD", help="Also compare the rows that this method's `vary` made."),
    ] = None,
    ways: Annotated[int, typer.Option(metavar="K")] = 5,
    shots: Annotated[int, typer.Option(metavar="N")] = 5,
    seed: Annotated[int, typer.Option(metavar="S", help="Draws the classes, images and episodes.")] = 0,
    source_split: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: test, where the source has one]")
    ] = None,
    source_pattern: Annotated[
        str | None, typer.Option(metavar="TEXT", help="--pattern, --split and the columns are the targets'.")
    ] = None,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Compare attention, activations and features between a source and its targets, block by block."""
    from cdfsl_bench.analysis.domain import Scope, choose_pool, measure_domain, pass_count
    from cdfsl_bench.analysis.findings import findings
    from cdfsl_bench.analysis.variants import measure_variant
    from cdfsl_bench.api.method import choose_method
    from cdfsl_bench.cache import Workdir
    from cdfsl_bench.charts.printing import print_grid
    from cdfsl_bench.cli.console import err
    from cdfsl_bench.data import open_data
    from cdfsl_bench.fewshot.evaluator import Evaluator
    from cdfsl_bench.progress import advancing, progress_bars
    from cdfsl_bench.records.base import key_of
    from cdfsl_bench.records.data import Data
    from cdfsl_bench.records.describing import options_of
    from cdfsl_bench.records.protocol import Sampling
    from cdfsl_bench.records.result import Artifact
    from cdfsl_bench.records.seen import NOTHING
    from cdfsl_bench.records.text import describe
    from cdfsl_bench.store.database import Database
    from cdfsl_bench.store.results import save_artifacts

    groups = reading.pop("groups", "auto")
    sampling = Sampling.checked({"ways": ways, "shots": shots, "seed": seed})
    scope = Scope.checked(
        {"sampling": sampling, "groups": groups, "classes": classes, "images_per_class": images_per_class}
        | ({"curve_tau": curve_tau} if curve_tau else {})
    )
    folder = Workdir(workdir)
    of_source = {name: reading[name] for name in reading.keys() & {"reroot", "skip_damaged"}}
    sets = [
        open_data(
            Data.checked(of_source | {"data": source, "split": source_split, "pattern": source_pattern}),
            folder,
        )
    ]
    if source_split is None and "test" in sets[0].splits:
        sets[0] = sets[0].subset(sets[0].splits == "test")
    sets += [open_data(Data.checked({"data": each, **reading}), folder) for each in dict.fromkeys(targets)]
    choice = choose_method(method, folder, db)
    chosen = choice.method.replace(finetune=None, metric=None)
    chosen.backbone.need_attention("analyze")
    database = Database(folder.root, db)
    compared, seen = _compared_methods(compare, database, folder) if compare else ({}, NOTHING)
    named = _name_sets(sets, choice.seen | seen, folder)
    pools = {name: choose_pool(each, scope) for name, each in named.items()}
    out.mkdir(parents=True, exist_ok=True)

    with progress_bars() as bars:
        passes = pass_count(chosen, scope) + sum(map(len, compared.values()))
        total = passes * sum(map(len, pools.values()))
        evaluator = Evaluator(folder, choice.device, advance=advancing(bars.counter("analysing"), total))
        domains = []
        for name, pool in pools.items():
            err.print(f"{name}: {len(pool):,} images of {len(pool.classes)} classes")
            domains.append(measure_domain(evaluator, chosen, name, pool, scope))
        variants = [measure_variant(evaluator, name, methods, domains) for name, methods in compared.items()]

    backbone = chosen.backbone
    setting = (
        f"{Path(backbone.checkpoint or backbone.model).name} at {backbone.image_size} pixels, "
        f"{describe(options_of(chosen))}, {ways}-way {shots}-shot."
    )
    print(setting)
    key = key_of(chosen.key, scope, [pool.key for pool in pools.values()], *compared)[:8]
    artifacts, tables = [], {}
    for finding in findings(domains, variants):
        _print(finding)
        pictures = {kind: print_grid(finding.figure, kind) for kind in ("png", "pdf") if finding.figure}
        for kind, picture in pictures.items():
            (out / f"{finding.name}.{kind}").write_bytes(picture)
        tables[finding.name] = finding.content
        content = finding.content | {"caption": f"{finding.caption} {setting}"}
        artifacts.append(Artifact("analysis", f"{key}/{finding.name}", content, pictures.get("png")))
    values = {"method": chosen.model_dump(mode="json"), "scope": scope.model_dump(), "tables": tables}
    (out / "analysis.json").write_text(json.dumps({"format": FORMAT_VERSION, **values}, indent=1))
    sweep_id = choice.origin.sweep_id if choice.origin else None
    database.write(lambda session: save_artifacts(session, sweep_id, artifacts))
    err.print(f"The figures and analysis.json are in {typer.format_filename(out)}.", soft_wrap=True)


def _compared_methods(
    reference: str, database: "Database", workdir: "Workdir"
) -> tuple[dict[str, dict[int | None, "Method"]], "Seen"]:
    """By row and training seed, with all that any of them has seen."""
    from cdfsl_bench.api.stored import find_varied
    from cdfsl_bench.records.errors import InputError
    from cdfsl_bench.records.seen import NOTHING

    with database.read() as session:
        rows = find_varied(session, reference)
    seen = NOTHING
    for row in (row for by_seed in rows.values() for row in by_seed.values()):
        if row.method.finetune:
            raise InputError(f'"{row.name}" is fine-tuned in each episode, so it has no features to compare.')
        row.check_weights(workdir)
        seen |= row.seen
    return {name: {seed: row.method for seed, row in by_seed.items()} for name, by_seed in rows.items()}, seen


def _name_sets(sets: list["ImageSet"], seen: "Seen", workdir: "Workdir") -> dict[str, "ImageSet"]:
    """Under distinct labels, without what the method has seen. Only the source may be seen whole, and says so."""
    from cdfsl_bench.data.unseen import Matcher

    named: dict[str, ImageSet] = {}
    for images in sets:
        matcher, name = Matcher(images, workdir), images.name
        mask = matcher.mask(images, seen)
        if named:
            name += " (held out)" if mask.any() else ""
        else:
            name += " (source, trained on)" if mask.all() else " (source)"
        if named or not mask.all():
            images = matcher.unseen(images, seen)
        named[f"{name} ({len(named)})" if name in named else name] = images
    return named


def _print(finding: "Finding") -> None:
    from rich.table import Table

    from cdfsl_bench.cli.console import out
    from cdfsl_bench.report.table.panels import stored_rows

    table = Table(box=None, pad_edge=False)
    for heading, cell in zip(finding.columns, finding.rows[0], strict=True):
        table.add_column(heading, justify="left" if isinstance(cell, str) else "right", overflow="fold")
    for row in stored_rows(finding.content["table"]):
        table.add_row(*row)
    out.print("", finding.caption, table, sep="\n")

"""`evaluate`."""

import json
from typing import Annotated, Any

import typer

from cdfsl_bench.cli.options import (
    DEFAULT_WORKDIR,
    DataArgument,
    DbOption,
    JsonOption,
    WorkdirOption,
)
from cdfsl_bench.cli.reading import with_reading


@with_reading
def evaluate(
    data: DataArgument,
    method: dict[str, Any],
    reading: dict[str, Any],
    ways: Annotated[str, typer.Option(metavar="K|all", help="Classes in an episode.")] = "5",
    shots: Annotated[int, typer.Option(metavar="N", help="Support images of each class.")] = 5,
    queries: Annotated[
        str, typer.Option(metavar="Q|all", help="Query images of each class, or the whole test split.")
    ] = "15",
    episodes: Annotated[int, typer.Option(metavar="E", help="How many episodes to score.")] = 2000,
    seed: Annotated[int, typer.Option(metavar="S", help="Draws the episodes and the report half.")] = 0,
    query_shares: Annotated[
        str, typer.Option(metavar="balanced|dirichlet", help="How the classes share the queries.")
    ] = "balanced",
    pool: Annotated[
        str,
        typer.Option(
            metavar="all|report|report-classes",
            help="The whole set, or the images or classes that a search never sees.",
        ),
    ] = "all",
    recompute: Annotated[
        bool,
        typer.Option(
            "--recompute", help="Score again from the pixels, and say whether the stored number holds."
        ),
    ] = False,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="What tables call the data.")] = None,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Score one method on one data set, and store the result."""
    from cdfsl_bench.api.evaluation import Recomputed, run_evaluation
    from cdfsl_bench.cli.results import show

    method |= {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "seed": seed}
    method |= {"name": name, "query_shares": query_shares} | reading
    outcome = run_evaluation(data, pool=pool, recompute=recompute, workdir=workdir, db=db, **method)
    if isinstance(outcome, Recomputed):
        print(json.dumps(outcome.records(), indent=2) if as_json else outcome)
        outcome.check()
    else:
        show(outcome, "json" if as_json else "table")

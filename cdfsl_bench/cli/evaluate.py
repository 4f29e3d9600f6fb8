"""`evaluate`."""

from typing import Annotated, Any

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


def evaluate(
    data: DataArgument,
    method: dict[str, Any],
    ways: Annotated[int, typer.Option(metavar="K", help="Classes in an episode.")] = 5,
    shots: Annotated[int, typer.Option(metavar="N", help="Support images of each class.")] = 5,
    queries: Annotated[int, typer.Option(metavar="Q", help="Query images of each class.")] = 15,
    episodes: Annotated[int, typer.Option(metavar="E", help="How many episodes to score.")] = 2000,
    seed: Annotated[int, typer.Option(metavar="S", help="Draws the episodes and the report half.")] = 0,
    query_shares: Annotated[
        str, typer.Option(metavar="balanced|dirichlet", help="How the classes share the queries.")
    ] = "balanced",
    pool: Annotated[
        str, typer.Option(metavar="all|report", help="report is the half that a search never sees.")
    ] = "all",
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="What tables call the data.")] = None,
    split: SplitOption = None,
    reroot: RerootOption = None,
    skip_damaged: SkipDamagedOption = False,
    as_json: JsonOption = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
    db: DbOption = None,
) -> None:
    """Score one method on one data set, and store the result."""
    from cdfsl_bench.api.evaluation import evaluation_leaderboard
    from cdfsl_bench.cli.results import show

    method |= {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "seed": seed}
    method |= {"name": name, "split": split, "reroot": reroot, "skip_damaged": skip_damaged}
    board = evaluation_leaderboard(
        data, pool=pool, query_shares=query_shares, workdir=workdir, db=db, **method
    )
    show(board, "json" if as_json else "table")

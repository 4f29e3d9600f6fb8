"""`evaluate`."""

from typing import Annotated, Any

import typer

from cdfsl_bench.cli.method import with_method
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


@with_method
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
    from cdfsl_bench.api.method import MethodOptions
    from cdfsl_bench.api.places import find_places
    from cdfsl_bench.cli.results import show
    from cdfsl_bench.encoder.hardware import prepare_process
    from cdfsl_bench.progress import progress_bars
    from cdfsl_bench.records.data import Data
    from cdfsl_bench.records.protocol import Sampling

    wanted = {"data": data, "name": name, "split": split, "reroot": reroot, "skip_damaged": skip_damaged}
    shape = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
    sampling = Sampling.checked(shape | {"seed": seed, "query_shares": query_shares})
    prepare_process()
    with progress_bars() as bars:
        board = evaluation_leaderboard(
            Data.checked(wanted), MethodOptions(**method), sampling, pool, *find_places(workdir, db), bars
        )
    show(board, "json" if as_json else "table")

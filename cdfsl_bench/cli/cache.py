"""`cache list` and `cache clear`."""

from collections import defaultdict
from typing import Annotated

import typer

from cdfsl_bench.cache import Workdir
from cdfsl_bench.cli.options import DEFAULT_WORKDIR, WorkdirOption

app = typer.Typer(help="List or clear the work folder's caches.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_entries(workdir: WorkdirOption = DEFAULT_WORKDIR) -> None:
    """Print the size of each kind of cached file, and of the checkpoints."""
    folder = Workdir(workdir)
    for cache, limit in ((folder.cache, f"capped at {folder.cache_gb:g} GB"), (folder.checkpoints, "no cap")):
        sizes = defaultdict(list)
        for entry in cache.entries():
            sizes[entry.kind].append(entry.size)
        print(f"{cache.root}: {sum(map(sum, sizes.values())) / 1e6:,.1f} MB, {limit}")
        for kind, each in sorted(sizes.items()):
            print(f"  {kind:<12}{len(each):>7,} files{sum(each) / 1e6:>12,.1f} MB")


@app.command()
def clear(
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Also delete trained weights and unfinished training.")
    ] = False,
    workdir: WorkdirOption = DEFAULT_WORKDIR,
) -> None:
    """Delete what can be rebuilt. Results and downloaded data sets stay."""
    folder, freed = Workdir(workdir), 0
    for cache in (folder.cache, folder.checkpoints) if checkpoints else (folder.cache,):
        for entry in cache.entries():
            cache.drop(entry.kind, entry.path.name)
            freed += entry.size
    print(f"Freed {freed / 1e6:,.1f} MB.")

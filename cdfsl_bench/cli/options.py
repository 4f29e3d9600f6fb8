"""Options that several commands share."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from cdfsl_bench.cache import DEFAULT_WORKDIR as DEFAULT_WORKDIR
from cdfsl_bench.cache import workdir_path

WorkdirOption = Annotated[
    Path,
    typer.Option(
        "--workdir",
        envvar="CDFSL_WORKDIR",
        callback=workdir_path,
        help="Holds caches, checkpoints and the SQLite store.",
    ),
]
DbOption = Annotated[
    str | None,
    typer.Option("--db", envvar="CDFSL_DB", metavar="URL", help="A SQLAlchemy URL to store results in."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A folder, archive, CSV, JSON file list or known name.")
]
LabelsOption = Annotated[
    bool, typer.Option("--labels/--no-labels", help="Without labels, take every image at any depth.")
]
PortOption = Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free one.")]
DeviceOption = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="auto is CUDA where present.")]


def next_command(words: list[str], workdir: Path, db: str | None) -> str:
    """A command to suggest, on the same store. A database's URL may hold a password, so it is not repeated."""
    store = []
    if workdir != workdir_path(None):
        store += ["--workdir", str(workdir)]
    if db and db != os.environ.get("CDFSL_DB"):
        store += ["--db", "URL"]
    return shlex.join(["cdfsl-bench", *words, *store])

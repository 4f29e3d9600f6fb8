"""The list of commands, and how failures end the program."""

import errno
import sys
from typing import NoReturn

import typer

from cdfsl_bench.cli import (
    analyze,
    cache,
    data,
    evaluate,
    explain,
    fit,
    model,
    node,
    predict,
    results,
    serve,
    sweep,
    train,
)
from cdfsl_bench.records.errors import InputError, WorkError

app = typer.Typer(
    help="Sweeps and benchmarks for cross-domain few-shot learning with Vision Transformers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data.app, name="data")
app.add_typer(cache.app, name="cache")
app.command()(sweep.sweep)
app.command()(evaluate.evaluate)
app.command()(train.train)
app.command()(results.results)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(explain.explain)
app.command()(analyze.analyze)
app.command()(model.model)
app.command()(serve.serve)
app.command()(sweep.init)
app.command()(node.node)


def main() -> None:
    # A name that the terminal cannot show must not cost a finished table.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="cdfsl-bench")
    except InputError as error:
        _fail(str(error), 2)
    except WorkError as error:
        _fail(str(error), 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail("the disk is full. Free some space (`cdfsl-bench cache clear`) and run this again.", 1)
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.", 2)


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
